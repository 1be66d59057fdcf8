"""A convolution as a tiled matrix product, whose matrix of patches (pixels by taps and channels) is never stored.

The patches times the filters give the result; the transposed patches times its gradient give the filters' gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda
from numpy import float32, int32

from pycaffe_lite.devices.cuda.kernels.geometry import Divisor, Image, Slide, device_function
from pycaffe_lite.devices.cuda.kernels.intrinsics import (
    add,
    contains,
    dot,
    load,
    load_runs,
    multiply,
    multiply_add,
    repeat,
    store,
    subtract,
    unravel,
)

RUN = 4  # Words in one access to shared memory.


class Tile(NamedTuple):
    """A block's share of the product, a thread's share of that, and how much of the inner axis is staged at a time."""

    rows: int
    columns: int
    thread_rows: int
    thread_columns: int
    depth: int

    @property
    def threads(self) -> int:
        return (self.rows // self.thread_rows) * (self.columns // self.thread_columns)


class Patches(NamedTuple):
    image: Image  # Its channels lie side by side.
    window: Slide
    pixel_axes: tuple[Divisor, ...]
    entry_axes: tuple[Divisor, ...]  # The window's taps, then the channels.


@device_function
def _locate_patch(patches: Patches, pixel: int, entry: int) -> tuple[int, bool]:
    # One of the two terms is the same at every step of a block, and the compiler works it out once.
    image, window, place = patches.image, patches.window, unravel(entry, patches.entry_axes)
    corner = subtract(multiply(unravel(pixel, patches.pixel_axes), window.stride), window.pad)
    shift = multiply(place[:-1], window.dilation)
    offset = dot(corner, image.strides) + int32(dot(shift, image.strides) + place[-1])
    return offset, contains(image.shape, add(corner, shift))


@device_function
def _locate_plain(pitch: int, row: int, column: int) -> tuple[int, bool]:
    return row * pitch + column, True


def _stager(locate: Any, height: int, length: int, pitch: int, width: int, threads: int) -> tuple[Any, Any, int]:
    """Functions that bring a piece of a matrix into registers, and from there into shared memory; and the registers."""
    across = length // width
    down = threads // across
    rounds = -(-height // down)
    is_exact = rounds * down == height and down * across == threads

    @device_function
    def place(step: int) -> Any:
        row, column = int32(cuda.threadIdx.x // across), int32(cuda.threadIdx.x % across * width)
        return int32(row + step * down), column, is_exact or (row < down) & (row + step * down < height)

    @device_function
    def fetch(registers: Any, address: int, layout: Any, top: int, left: int, bottom: int, right: int) -> None:
        for step in range(rounds):
            row, column, is_mine = place(step)
            row, column = int32(top + row), int32(left + column)
            offset, exists = locate(layout, row, column)
            is_wanted = is_mine & exists & (row < bottom) & (column < right)
            store(registers, step * width, load(address, offset, width) if is_wanted else repeat(0.0, width))

    @device_function
    def stash(registers: Any, shared: Any, offset: int) -> None:
        for step in range(rounds):
            row, column, is_mine = place(step)
            if is_mine:
                store(shared, offset + row * pitch + column, load(registers, step * width, width))

    return fetch, stash, rounds * width


def _unrolled(step: Any, count: int) -> Any:
    """Steps 0 to `count` of a fold, written out. The compiler would leave a loop, and start no load ahead of time."""
    earlier = _unrolled(step, count - 1) if count > 1 else device_function(lambda totals, _: totals)
    return device_function(lambda totals, state: step(earlier(totals, state), state, count - 1))


def product(tile: Tile, transposed: bool, patch_width: int, column_width: int) -> Callable[..., None]:
    """Block (x, y, z) takes a tile of rows and columns, and part z of the inner axis. The widths are words per load."""
    rows, columns, thread_rows, thread_columns, depth = tile
    down, across = rows // thread_rows, columns // thread_columns

    # Neighbouring threads take neighbouring runs, so that they read different banks of shared memory.
    own_columns = tuple(run * across + i for run in range(0, thread_columns, RUN) for i in range(RUN))
    if transposed:
        a_height, a_length, a_pitch, row_step, a_row_step, a_depth_step = depth, rows, rows, RUN, RUN, rows
        own_rows = tuple(run * down + i for run in range(0, thread_rows, RUN) for i in range(RUN))
        a_runs = tuple(k * rows + row for k in range(RUN) for row in own_rows[::RUN])
    else:
        a_height, a_length, a_pitch, row_step, a_row_step, a_depth_step = rows, depth, depth + RUN, 1, depth + RUN, 1
        own_rows = tuple(range(0, rows, down))
        a_runs = tuple(row * a_pitch for row in own_rows)
    b_runs = tuple(k * columns + column for k in range(RUN) for column in own_columns[::RUN])

    fetch_a, stash_a, a_words = _stager(_locate_patch, a_height, a_length, a_pitch, patch_width, tile.threads)
    fetch_b, stash_b, b_words = _stager(_locate_plain, depth, columns, columns, column_width, tile.threads)
    b_start = a_height * a_pitch
    stage_size = b_start + depth * columns
    shared_size, size = 2 * stage_size, thread_rows * thread_columns

    @device_function
    def multiply_run(totals: Any, state: tuple[Any, int, int], run: int) -> Any:
        shared, a_offset, b_offset = state
        a = load_runs(shared, a_offset + run * RUN * a_depth_step, a_runs, RUN)
        b = load_runs(shared, b_offset + run * RUN * columns, b_runs, RUN)
        return multiply_add(totals, a, b, RUN, transposed, False)

    multiply_stage = _unrolled(multiply_run, depth // RUN)

    def kernel(patches: Patches, matrix: int, pitch: int, result: int, shape: tuple[int, int, int], share: int) -> None:
        shared = cuda.shared.array(shared_size, float32, alignment=16)
        a = cuda.local.array(a_words, float32, alignment=16)
        b = cuda.local.array(b_words, float32, alignment=16)
        height, length, inner = shape
        top, left = int32(cuda.blockIdx.x * rows), int32(cuda.blockIdx.y * columns)
        row, column = int32(cuda.threadIdx.x // across), int32(cuda.threadIdx.x % across * RUN)
        at = first = int32(cuda.blockIdx.z * share)
        end = int32(first + share if first + share < inner else inner)

        # While one stage of shared memory is multiplied, the other's contents are on their way.
        totals, stage = repeat(0.0, size), int32(0)
        while at < int32(end + depth):
            if transposed:
                fetch_a(a, patches.image.address, patches, at, top, end, height)
            else:
                fetch_a(a, patches.image.address, patches, top, at, height, end)
            fetch_b(b, matrix, pitch, at, left, end, length)
            if at > first:
                totals = multiply_stage(totals, (shared, stage + row * a_row_step, stage + b_start + column))
            at, stage = int32(at + depth), int32(stage_size - stage)
            stash_a(a, shared, stage)
            stash_b(b, shared, stage + b_start)
            cuda.syncthreads()

        results = cuda.local.array(size, float32, alignment=16)
        store(results, 0, totals)
        for i in range(thread_rows):
            for j in range(thread_columns // column_width):
                y, x = int32(top + row * row_step + own_rows[i]), int32(left + column + own_columns[j * column_width])
                if (y < height) & (x < length):
                    values = load(results, i * thread_columns + j * column_width, column_width)
                    store(result, (cuda.blockIdx.z * height + y) * length + x, values)

    return kernel
