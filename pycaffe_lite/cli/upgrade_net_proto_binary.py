"""pycaffe-lite upgrade_net_proto_binary"""

from pycaffe_lite.cli import upgrade


class Command(upgrade.CaffeTool):
    """Caffe's name for: pycaffe-lite upgrade --weights=SOURCE --output=TARGET"""

    def run(self) -> None:
        upgrade.Command(weights=self.source, output=self.target).run()
