"""Flags that the commands which run a net have in common."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Literal

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.model_flags import StateFlags
from pycaffe_lite.cli.parsing import UsageError

if TYPE_CHECKING:
    from pycaffe_lite.graph.device import Device
    from pycaffe_lite.mpi.team import Team
    from pycaffe_lite.net.net import Net

Phase = Literal["TRAIN", "TEST"]


class NetCommand(StateFlags):
    gpu: str | None = flag("Run on the GPU with this number. With no GPU, the CPU is used.", None)

    def device(self, rank: int = 0, ranks: int = 1) -> Device:
        """The device of one among the ranks on this host, which take the listed GPUs in turn."""
        from pycaffe_lite.devices.selection import choose_device, gpu_count

        try:
            words = range(min(gpu_count(), ranks) or 1) if self.gpu == "all" else (self.gpu or "-1").split(",")
            numbers = [int(word) for word in words]
        except ValueError:
            raise UsageError(f"--gpu={self.gpu}: give the number of a GPU, such as 0.") from None
        if len(numbers) > ranks:
            logging.getLogger(__name__).warning(
                "One process uses one GPU. To use all %d, put mpiexec -n %d before the command.", *[len(numbers)] * 2
            )
        number = numbers[rank % len(numbers)]
        return choose_device(number if number >= 0 else None)  # The fork's default, -1, means the CPU.

    def open_net(self, model: str, phase: Phase, seed: int = 0) -> Net:
        from pycaffe_lite.net.net import Net
        from pycaffe_lite.proto import caffe_pb2

        return Net(model, caffe_pb2.Phase.Value(phase), self.level, self.stage, device=self.device(), seed=seed)


class SharedCommand(NetCommand):
    """A command whose work the ranks under mpiexec or srun share out."""

    mpi: bool = flag("Share the work among the ranks that mpiexec or srun started.", True)

    def run_on(self, team: Team) -> None:
        raise NotImplementedError

    def run(self) -> None:
        from contextlib import nullcontext

        from pycaffe_lite.mpi.team import ALONE
        from pycaffe_lite.mpi.world import mpi_team

        with mpi_team(self.threads) if self.mpi else nullcontext(ALONE) as team:
            if not team.is_root:
                logging.getLogger("pycaffe_lite").setLevel(logging.ERROR)
            team.check_same(repr(self), "their flags")
            self.run_on(team)
