"""Lower convolutions to Winograd's algorithm."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from pycaffe_lite.devices.cpu import costs
from pycaffe_lite.devices.cpu.calls import Out, invoke, task_count
from pycaffe_lite.devices.cpu.operands import Pixels, Sink, as_pixels, pack, strip_table, zeros
from pycaffe_lite.devices.cpu.tables import Sweep, images_per_run
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.view import View
from pycaffe_lite.kernels import convolution, transforms
from pycaffe_lite.kernels.tiles import Accumulators, TileShape, matrix_tiles
from pycaffe_lite.simd.memory import odd_lines, round_up
from pycaffe_lite.simd.target import Target
from pycaffe_lite.simd.threads import thread_count
from pycaffe_lite.simd.vector import Words

_FEWEST_SQUARES = 18  # For a thread. With fewer, fetching the transformed weights takes longer than using them.


class Form(NamedTuple):
    """The kinds of number at each stage. These are floats."""

    inputs: type[Words] = Words
    totals: type[Accumulators] = Accumulators
    sums: type[Words] = Words


def transform_planes(matrix: transforms.Matrix, x: View, axis: int, target: Target) -> Generator[Call, None, View]:
    """Apply `matrix` along `axis` and the next axis of a dense array."""
    out = View.dense((*x.shape[:axis], len(matrix), len(matrix), *x.shape[axis + 2 :]))
    plane, planes = x.strides[axis + 1], len(matrix[0]) ** 2
    count = x.size // (planes * plane)
    parts = min(-(-task_count((x.size + out.size) / 2) // count), plane // target.lanes)
    yield invoke(
        convolution.transform_planes,
        count * parts,
        gather=transforms.gather_tiles(target, matrix),
        table=np.arange(planes, dtype=np.int32),
        x=x,
        x_planes=planes,
        out=Out(out),
        out_planes=len(matrix) ** 2,
        plane=plane,
        parts=parts,
        lanes=target.lanes,
    )
    return out


def convolve_winograd(x: View, filters: View, sweep: Sweep, side: int, sink: Sink, target: Target) -> Iterator[Call]:
    groups, taps, _, inputs, outputs = filters.shape
    pixels = yield from as_pixels(x, target)
    matrices, parts = transforms.winograd(side, taps), sink.pattern.parts
    shape = square_tile(target, sweep, side, pixels.batch, outputs, parts)
    packed = yield from pack(filters, shape.vectors * target.lanes // parts, target, parts)
    transformed = yield from transform_planes(matrices.filters, packed, 2, target)
    yield run_squares(matrices, shape, pixels, sweep, (groups, inputs, outputs), transformed, sink, target, Form())


def square_tile(target: Target, sweep: Sweep, side: int, batch: int, outputs: int, parts: int) -> TileShape:
    squares = sweep.squares(side)[0].pixels
    return costs.product_tile(target, images_per_run(batch, squares) * squares, outputs, parts)[0]


def run_squares(
    matrices: transforms.Winograd,
    shape: TileShape,
    pixels: Pixels,
    sweep: Sweep,
    sizes: tuple[int, int, int],
    transformed: View,
    sink: Sink,
    target: Target,
    form: Form,
    padding: np.ndarray | None = None,
    pool: int = 1,
) -> Call:
    """`sizes` has the number of groups, and the transformed input words and the outputs of each.

    The sink makes one pixel of each square of `pool` results a side.
    """
    (groups, inputs, outputs), side, planes = sizes, len(matrices.outputs), len(matrices.data) ** 2
    pooled = Sweep(tuple(line._replace(output_size=line.output_size // pool) for line in sweep.lines))
    reading, writing = sweep.squares(side)[0], pooled.squares(side // pool)[1]
    images = images_per_run(pixels.batch, reading.pixels)
    runs, squares = pixels.batch // images, images * reading.pixels
    parts, width = sink.pattern.parts, shape.vectors * target.lanes
    _, step_cycles = costs.product_tile(target, squares, outputs, parts)
    panels = strip_table(groups, inputs, outputs // parts, width // parts)
    block = -(-costs.rows_in_cache(planes * (inputs + width), 24, 48) // shape.rows)
    cycles = runs * groups * planes * inputs * step_cycles
    # Tasks that differ only in their panels each transform the same input, so they are kept few.
    tasks = min(task_count(cycles), thread_count())
    by_panel = runs * squares < _FEWEST_SQUARES * tasks
    split = costs.split_work(runs, -(-squares // shape.rows), len(panels), block, tasks, by_panel)
    block_rows, data_pitch = split.most_tiles * shape.rows, round_up(inputs, target.lanes)
    if data_pitch % 256 == 0:
        data_pitch = odd_lines(data_pitch)
    data_plane, product_plane = odd_lines(block_rows * data_pitch), odd_lines(block_rows * width)
    return invoke(
        convolution.winograd,
        split.tasks,
        planes * (data_plane + product_plane),
        split=list(split),
        gather=transforms.gather_tiles(target, matrices.data, form.inputs, pitch=pixels.pitch, plane=data_plane),
        multiply=matrix_tiles(
            target, shape, False, form.totals, a_pitch=data_pitch, b_pitch=width, c_pitch=width, accumulate=0
        ),
        scatter=transforms.scatter_tiles(
            target, matrices.outputs, sink.pattern, form.sums, pool, pitch=width, plane=product_plane
        ),
        tile_rows=shape.rows,
        planes=planes,
        area=writing.taps,
        x=pixels.view,
        zeros=zeros(inputs) if padding is None else padding,
        pitch=pixels.pitch,
        run_inputs=images * sweep.input_pixels,
        run_outputs=images * pooled.output_pixels,
        run_squares=squares,
        table=reading.reads(images),
        rows=writing.reads(images),
        depth=inputs,
        panels=panels,
        w=transformed,
        panel_width=width,
        data_pitch=data_pitch,
        data_plane=data_plane,
        product_plane=product_plane,
        epilogue=sink.record,
    )
