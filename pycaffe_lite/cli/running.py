"""Flags that the commands which run a net have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pycaffe_lite.cli.command import BaseCommand, flag
from pycaffe_lite.cli.parsing import UsageError

if TYPE_CHECKING:
    from pycaffe_lite.graph.device import Device
    from pycaffe_lite.net.net import Net

Phase = Literal["TRAIN", "TEST"]


class NetCommand(BaseCommand):
    gpu: str | None = flag("Run on the GPU with this number. With no GPU, the CPU is used.", None)
    stage: list[str] = flag("The stages of the net, for its include and exclude rules.", [])
    level: int | None = flag("The level of the net, for its include and exclude rules.", None)

    def device(self) -> Device:
        import logging

        from pycaffe_lite.devices.selection import choose_device

        words = ("0" if self.gpu == "all" else self.gpu or "-1").split(",")
        try:
            first, *others = map(int, words)
        except ValueError:
            raise UsageError(f"--gpu={self.gpu}: give the number of a GPU, such as 0.") from None
        if others:
            logging.getLogger(__name__).warning("One process uses one GPU, so only GPU %d is used.", first)
        return choose_device(first if first >= 0 else None)  # The fork's default, -1, means the CPU.

    def open_net(self, model: str, phase: Phase, seed: int = 0) -> Net:
        from pycaffe_lite.net.net import Net
        from pycaffe_lite.proto import caffe_pb2

        return Net(model, caffe_pb2.Phase.Value(phase), self.level, self.stage, device=self.device(), seed=seed)
