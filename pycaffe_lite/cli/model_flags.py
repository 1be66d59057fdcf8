"""Flags that say which form of a net a command works on."""

import re
from pathlib import Path
from typing import Any

from pycaffe_lite.cli.command import BaseCommand, flag
from pycaffe_lite.cli.parsing import UsageError


class StateFlags(BaseCommand):
    stage: list[str] = flag("The net's stages, for its include and exclude rules.", [])
    level: int | None = flag("The net's level, for the same rules.", None)

    def add_to(self, state: Any) -> None:
        """Put the stages and the level in a NetState."""
        state.stage.extend(self.stage)
        if self.level is not None:
            state.level = self.level

    def load(self, path: str | Path) -> Any:
        """Read a net, with the level and the stages set."""
        from pycaffe_lite.net.net import load_net

        net = load_net(path)
        self.add_to(net.state)
        return net


class DeployFlags(StateFlags):
    input_shape: list[str] = flag("An input's shape, as 1x3x224x224 for the first input, or NAME=1x24.", [])

    def shapes(self) -> dict[str, list[int]]:
        shapes = {}
        for text in self.input_shape:
            name, _, lengths = text.rpartition("=")
            if not re.fullmatch(r"[1-9]\d{0,9}(x[1-9]\d{0,9})*", lengths.lower()) or name in shapes:
                raise UsageError("--input_shape: give each input one shape, as 1x3x224x224 or data=1x3x224x224.")
            shapes[name] = [int(length) for length in lengths.lower().split("x")]
        return shapes
