"""The two kernels that run Maps. Sums are always added in the same order, so results repeat exactly."""

from collections.abc import Callable
from typing import Any

from numba import cuda
from numpy import float32, inf, int32

from pycaffe_lite.devices.cuda.kernels.formulas import Body, Operand, device_functions
from pycaffe_lite.devices.cuda.kernels.geometry import Divisor, device_function, thread_index
from pycaffe_lite.devices.cuda.kernels.intrinsics import (
    add,
    count_arrival,
    exchange,
    load,
    load_fresh,
    maximum,
    repeat,
    store,
    unravel,
)

REDUCTION_THREADS = 512
WARP = 32
Axes = tuple[Divisor, ...]


def elementwise(body: Body) -> Callable[..., None]:
    """One thread for each vector."""
    evaluate, _ = device_functions(body)

    def kernel(count: int, operands: tuple[Operand, ...], constants: tuple[float, ...], axes: Axes) -> None:
        index = thread_index()
        if index < count:
            evaluate(operands, constants, unravel(index, axes), (0,))

    return kernel


def reduction(body: Body) -> Callable[..., None]:
    """A column is a position on the kept axes, and a row one on the reduced axes.

    A block's threads form a grid, whose x runs along the axis that is innermost in memory; the threads of one column
    are a team. With several blocks to a column, each leaves a partial result and the last to arrive combines them.
    """
    evaluate, finish = device_functions(body)
    size, along_rows = body.totals, body.folds_lanes
    merge, identity = (add, 0.0) if body.combine == "sum" else (maximum, -inf)
    shared_size = REDUCTION_THREADS * size

    @device_function
    def team_total(totals: Any, shared: Any, member: int, members: int) -> Any:
        """The result is in the team's first member."""
        thread = int32(cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x)
        distance = int32(1) if along_rows else cuda.blockDim.x
        span = int32(distance * members)
        while distance < span and distance < WARP:
            totals = merge(totals, exchange(totals, distance))
            distance = int32(distance * 2)
        if span > distance:
            store(shared, thread * size, totals)
            cuda.syncthreads()
            if member == 0:
                other = int32(thread + distance)
                while other < thread + span:
                    totals = merge(totals, load(shared, other * size, size))
                    other = int32(other + distance)
        return totals

    def kernel(
        operands: tuple[Operand, ...],
        constants: tuple[float, ...],
        kept_axes: Axes,
        reduced_axes: Axes,
        columns: int,
        rows: int,
        partials: int,
        counters: int,
    ) -> None:
        shared = cuda.shared.array(shared_size, float32, alignment=16)
        arrival = cuda.shared.array(1, int32)
        if along_rows:
            member, members = cuda.threadIdx.x, cuda.blockDim.x
            column = int32(cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y)
        else:
            member, members = cuda.threadIdx.y, cuda.blockDim.y
            column = thread_index()
        parts, is_real = cuda.gridDim.y, column < columns
        kept = unravel(column, kept_axes)

        totals = repeat(identity, size)
        row = cuda.blockIdx.y * members + member
        while is_real and row < rows:
            totals = merge(totals, evaluate(operands, constants, kept, unravel(row, reduced_axes)))
            row += parts * members
        totals = team_total(totals, shared, member, members)

        if parts > 1:
            if is_real and member == 0:
                store(partials, (cuda.blockIdx.y * columns + column) * size, totals)
                cuda.threadfence()
            cuda.syncthreads()
            if cuda.threadIdx.x == 0 and cuda.threadIdx.y == 0:
                arrival[0] = count_arrival(counters, cuda.blockIdx.x, parts - 1)
                cuda.threadfence()
            cuda.syncthreads()
            if arrival[0] != parts - 1:
                return
            totals, part = repeat(identity, size), member
            while is_real and part < parts:
                totals = merge(totals, load_fresh(partials, (part * columns + column) * size, size))
                part = int32(part + members)
            totals = team_total(totals, shared, member, members)

        if is_real and member == 0:
            finish(operands, kept, totals)

    return kernel
