"""The team that mpiexec or srun has started."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require
from pycaffe_lite.mpi.team import ALONE, T, Team
from pycaffe_lite.simd.threads import available_cores, set_threads

# Set by the launchers of MPICH and its kin, Open MPI, MVAPICH and Slurm. SLURM_NTASKS is not, since sbatch sets it too.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_SECONDS_FOR_THE_ROOT_TO_FAIL = 2


class World(Team):
    def __init__(self) -> None:
        try:
            self._mpi = mpi = require("mpi4py.MPI", "mpi")
        except RuntimeError as error:  # Ours, or mpi4py's when it finds no MPI library.
            cause = str(error).splitlines()[0]
            raise CaffeError(f"This was started as several ranks, and cannot share the work. {cause}") from error
        self._world = require("mpi4py.util.pkl5", "mpi").Intracomm(mpi.COMM_WORLD)  # It passes 2 GB.
        self.rank, self.size = self._world.rank, self._world.size
        host = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = host.rank, host.size
        mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.ranks_on_my_cores = sum(not mine.isdisjoint(theirs) for theirs in host.allgather(mine))
        host.Free()

    def add_up(self, array: np.ndarray) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, array)

    def broadcast(self, array: np.ndarray) -> None:
        self._world.Bcast(array)

    def exchange(self, value: T) -> list[T]:
        return self._mpi.COMM_WORLD.allgather(value)

    def gather(self, value: T) -> list[T]:
        return self._world.gather(value) or []


@contextmanager
def mpi_team(threads: int | None = None) -> Iterator[Team]:
    """The ranks that a launcher started, or else this process alone. An error that leaves the block ends them all.

    Without `threads`, ranks that may run on the same cores divide them.
    """
    variable = next((name for name in _SIZE_VARIABLES if os.environ.get(name, "").isdecimal()), None)
    if variable is None or (launched := int(os.environ[variable])) < 2:
        yield ALONE
        return
    world = World()
    if world.size != launched:
        raise CaffeError(
            f"{variable} says that {launched} ranks were started, but MPI finds {world.size}. Use srun --mpi=pmi2, "
            "or the mpiexec that belongs to mpi4py's MPI library. For separate jobs, add --nompi."
        )
    try:
        set_threads(threads or max(available_cores() // world.ranks_on_my_cores, 1))
        yield world
    except BaseException as error:
        require("mpi4py.run", "mpi").set_abort_status(error)  # At exit, by when the error has been shown.
        if not world.is_root:  # Most mistakes stop every rank, and one report is enough.
            time.sleep(_SECONDS_FOR_THE_ROOT_TO_FAIL)
        raise
