"""pycaffe-lite upgrade_solver_proto_text"""

from pycaffe_lite.cli import upgrade


class Command(upgrade.CaffeTool):
    """Caffe's name for: pycaffe-lite upgrade --solver=SOURCE --output=TARGET"""

    def run(self) -> None:
        upgrade.Command(solver=self.source, output=self.target).run()
