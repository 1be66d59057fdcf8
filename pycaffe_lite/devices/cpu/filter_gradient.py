"""Lower the gradient of a convolution's filters, directly or in Winograd's domain."""

from collections.abc import Iterator
from math import prod

import numpy as np

from pycaffe_lite.devices.cpu import costs
from pycaffe_lite.devices.cpu.calls import Out, invoke, task_count
from pycaffe_lite.devices.cpu.maps import lower_map
from pycaffe_lite.devices.cpu.operands import as_pixels, as_runs, filters_for, in_panels, zeros
from pycaffe_lite.devices.cpu.tables import Sweep, images_per_run
from pycaffe_lite.devices.cpu.winograd import transform_planes
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import Buffer, View
from pycaffe_lite.kernels import convolution, transforms
from pycaffe_lite.kernels.tiles import matrix_tiles
from pycaffe_lite.simd.memory import odd_lines, round_up
from pycaffe_lite.simd.target import Target
from pycaffe_lite.simd.threads import thread_count

_SMALL_RESULT = 64 * 1024  # Words. Up to this, each task can afford a copy of its own.


def filter_gradient(x: View, dy: View, sweep: Sweep, groups: int, dw: View, target: Target) -> Iterator[Call]:
    filters = filters_for(dw, groups, sweep, transposed=False)
    _, *kernel, inputs, outputs = filters.shape
    batch = x.shape[0]
    gradients = yield from as_pixels(dy, target)
    if side := costs.winograd_side(target, sweep, batch, inputs, outputs):
        matrices = transforms.winograd(side, kernel[0])
        x_matrix, y_matrix = matrices.data, transforms.transposed(matrices.outputs)
        pixels, (reading, writing), taps, depth = (yield from as_pixels(x, target)), sweep.squares(side), 1, inputs
        images = images_per_run(batch, reading.pixels)
        x_table, y_table = reading.reads(images), writing.reads(images)
    else:
        x_matrix = y_matrix = transforms.IDENTITY
        pixels, reading, depth = yield from as_runs(x, sweep, groups, target)
        images, taps = images_per_run(batch, reading.pixels), reading.taps
        x_table, y_table = np.ascontiguousarray(reading.reads(images).T), reading.writes(images)

    span, runs, squares = len(x_matrix), batch // images, images * reading.pixels
    shape, step_cycles = costs.product_tile(target, taps * depth, outputs)
    width, rows = shape.vectors * target.lanes, round_up(taps * depth, shape.rows)
    panels = -(-outputs // width)
    result = (groups, span, span, panels, rows, width)
    run_blocks = -(-squares // costs.rows_in_cache(span**2 * (rows + panels * width), 64, 128))

    # Threads share out the batch if the result is small, and its columns if not.
    tasks = task_count(runs * squares * groups * span**2 * step_cycles)
    is_small = prod(result) <= _SMALL_RESULT
    tasks = -(-min(tasks, thread_count() * (4 if is_small else 1)) // groups)
    few_pixels = runs * squares < 4 * max(rows, 64)
    panel_parts = min(panels, tasks) if few_pixels else 1
    chunks = min(runs * run_blocks, max(1, tasks // panel_parts))

    block = -(-squares // run_blocks)
    a_pitch, b_pitch = (
        odd_lines(max(rows, (taps - 1) * depth + round_up(depth, target.lanes))),
        odd_lines(-(-panels // panel_parts) * width),
    )
    a_plane, b_plane = odd_lines(block * a_pitch), odd_lines(block * b_pitch)
    sums = View.dense((chunks, *result))
    yield invoke(
        convolution.filter_gradient,
        chunks * groups * panel_parts,
        span**2 * (a_plane + b_plane),
        gather_x=transforms.gather_tiles(target, x_matrix, pitch=pixels.pitch, plane=a_plane),
        gather_y=transforms.gather_tiles(target, y_matrix, pitch=gradients.pitch, plane=b_plane),
        multiply=matrix_tiles(target, shape, True, a_pitch=a_pitch, b_pitch=b_pitch, c_pitch=width, ahead_step=0),
        zeros=zeros(max(depth, outputs)),
        x=pixels.view,
        x_pitch=pixels.pitch,
        x_run=images * reading.input_pixels * pixels.pitch,
        x_table=x_table,
        x_entries=len(x_matrix[0]) ** 2,
        taps=taps,
        depth=depth,
        x_group=inputs,
        y=gradients.view,
        y_pitch=gradients.pitch,
        y_run=images * sweep.output_pixels * gradients.pitch,
        y_table=y_table,
        y_entries=len(y_matrix[0]) ** 2,
        y_group=outputs,
        runs=runs,
        run_squares=squares,
        run_blocks=run_blocks,
        chunks=chunks,
        groups=groups,
        panels=panels,
        panel_parts=panel_parts,
        panel_width=width,
        planes=span**2,
        tiles=rows // shape.rows,
        a_pitch=a_pitch,
        a_plane=a_plane,
        b_pitch=b_pitch,
        b_plane=b_plane,
        out=Out(sums),
        out_plane=panels * rows * width,
    )

    total = View.dense(result, buffer=sums.buffer if chunks == 1 else Buffer(prod(result)))
    if chunks > 1:
        yield from lower_map(Map.copy(sums, total, "sum"), target)
    if side:
        total = yield from transform_planes(transforms.transposed(matrices.filters), total, 1, target)
    packed = (
        total.narrow(4, 0, taps * depth).transpose((0, 3, 1, 2, 4, 5)).reshape((groups, panels, *kernel, inputs, width))
    )
    assert packed is not None
    for destination, source in in_panels(filters, packed):
        yield from lower_map(Map.copy(source, destination), target)
