"""pycaffe-lite upgrade_net_proto_text"""

from pycaffe_lite.cli import upgrade


class Command(upgrade.CaffeTool):
    """Caffe's name for: pycaffe-lite upgrade --model=SOURCE --output=TARGET"""

    def run(self) -> None:
        upgrade.Command(model=self.source, output=self.target).run()
