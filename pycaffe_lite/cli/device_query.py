from pycaffe_lite.cli.command import BaseCommand, flag
from pycaffe_lite.cli.parsing import UsageError
from pycaffe_lite.errors import CaffeError


class Command(BaseCommand):
    """Describe the GPUs, or say why none can be used.

    pycaffe-lite device_query --gpu 0
    """

    gpu: list[str] = flag("The numbers of the GPUs to describe. Default: all.", [])

    def run(self) -> None:
        from pycaffe_lite.devices.cuda import cards
        from pycaffe_lite.devices.selection import gpu_obstacle

        numbers = [word for word in self.gpu if word != "all"]
        if not all(word.isdecimal() for word in numbers):
            raise UsageError(f"--gpu={','.join(self.gpu)}: give the number of a GPU, such as 0.")
        if obstacle := gpu_obstacle():
            raise CaffeError(obstacle)
        for index in map(int, numbers) if numbers else range(cards.card_count()):
            for label, value in cards.describe(index):
                print(f"{label + ':':31}{value}")
