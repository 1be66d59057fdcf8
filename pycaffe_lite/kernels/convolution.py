"""The three loop nests of convolution: direct, Winograd, and the gradient of the filters.

Tables describe one run of images, and are used again for each run in the batch. Output channels come in panels, one
register tile wide. A nest steps through strips of one or more panels: `strips[s]` is (first input channel, first output
channel, width, first panel).
"""

from pycaffe_lite.simd.intrinsics import Floats, Indices, Longs, call
from pycaffe_lite.simd.nest import Nest, share


def _locate(task: int, split: Longs) -> tuple[int, int, int, int, int]:
    """A task's run of images, its first tile and number of tiles, and its range of panels."""
    runs, tiles, tile_parts, panels, panel_parts, by_panel = split[0], split[1], split[2], split[3], split[4], split[5]
    # A thread gets consecutive tasks, so the major axis decides what threads share: the weights, or the pixels.
    panel_part, block = divmod(task, runs * tile_parts) if by_panel else (task % panel_parts, task // panel_parts)
    first, end = share(block % tile_parts, tile_parts, tiles)
    first_panel, end_panel = share(panel_part, panel_parts, panels)
    return block // tile_parts, first, end - first, first_panel, end_panel


@Nest
def direct(
    task: int,
    scratch: Floats,
    split: Longs,
    kernel: int,
    tile_rows: int,
    tile_inputs: int,
    x: Floats,
    zeros: Floats,
    pitch: int,
    run_inputs: int,
    run_outputs: int,
    table: Indices,
    rows: Indices,
    taps: int,
    depth: int,
    strips: Indices,
    w: Floats,
    w_tap: int,
    w_panel: int,
    w_run: int,
    panel_width: int,
    epilogue: Longs,
) -> None:
    run, first, tiles, first_strip, end_strip = _locate(task, split)
    images, ahead_step = x + run * run_inputs * pitch, min((panel_width + tiles - 1) // tiles, 16)
    for s in range(first_strip, end_strip):
        strip = strips + 4 * s
        weights = w + (strip[3] * w_panel + run * w_run)
        inputs = (images + strip[0], zeros, pitch, table + first * taps * tile_inputs, taps, depth)
        outputs = (epilogue, rows + first * tile_rows, run * run_outputs, strip[1], strip[2])
        call(kernel, inputs + (weights, w_tap, w_panel, weights + w_panel, ahead_step, tiles) + outputs)  # noqa: RUF005


@Nest
def winograd(
    task: int,
    scratch: Floats,
    split: Longs,
    gather: int,
    multiply: int,
    scatter: int,
    tile_rows: int,
    planes: int,
    area: int,
    x: Floats,
    zeros: Floats,
    pitch: int,
    run_inputs: int,
    run_outputs: int,
    run_squares: int,
    table: Indices,
    rows: Indices,
    depth: int,
    panels: Indices,
    w: Floats,
    panel_width: int,
    data_pitch: int,
    data_plane: int,
    product_plane: int,
    epilogue: Longs,
) -> None:
    """Transform a block of squares once; then, panel by panel, multiply in every plane and transform back."""
    run, first, tiles, first_panel, end_panel = _locate(task, split)
    first *= tile_rows
    squares = min(tiles * tile_rows, run_squares - first)
    data, products = scratch, scratch + planes * data_plane
    ahead_step, w_plane = min((panel_width + tiles - 1) // tiles, 16), depth * panel_width
    gathered = -1
    for p in range(first_panel, end_panel):
        panel = panels + 4 * p
        if panel[0] != gathered:  # A new group.
            gathered = panel[0]
            images = x + (run * run_inputs * pitch + gathered)
            call(gather, (images, zeros, pitch, table + first * planes, squares, depth, data, data_pitch, data_plane))
        for plane in range(planes):
            a, b, c = data + plane * data_plane, w + (p * planes + plane) * w_plane, products + plane * product_plane
            call(multiply, (a, data_pitch, b, panel_width, depth, b + w_plane, ahead_step, tiles, c, panel_width, 0))
        outputs = (epilogue, rows + first * area, run * run_outputs, panel[1], panel[2])
        call(scatter, (products, panel_width, product_plane, squares) + outputs)  # noqa: RUF005


@Nest
def filter_gradient(
    task: int,
    scratch: Floats,
    gather_x: int,
    gather_y: int,
    multiply: int,
    zeros: Floats,
    x: Floats,
    x_pitch: int,
    x_run: int,
    x_table: Indices,
    x_entries: int,
    taps: int,
    depth: int,
    x_group: int,
    y: Floats,
    y_pitch: int,
    y_run: int,
    y_table: Indices,
    y_entries: int,
    y_group: int,
    runs: int,
    run_squares: int,
    run_blocks: int,
    chunks: int,
    groups: int,
    panels: int,
    panel_parts: int,
    panel_width: int,
    planes: int,
    tiles: int,
    a_pitch: int,
    a_plane: int,
    b_pitch: int,
    b_plane: int,
    out: Floats,
    out_plane: int,
) -> None:
    """Sum gathered(x).T @ gathered(y) over a chunk of the batch into `out[chunk, group, plane, panel]`.

    Directly, a square is a pixel, with a gathered run of `depth` words for each of its taps, and there is one plane.
    """
    chunk, rest = divmod(task, groups * panel_parts)
    group, panel_part = divmod(rest, panel_parts)
    first_panel, end_panel = share(panel_part, panel_parts, panels)
    column = first_panel * panel_width
    width = min(end_panel * panel_width, y_group) - column
    a, b = scratch, scratch + planes * a_plane
    totals = out + (chunk * groups + group) * planes * out_plane
    first_block, end_block = share(chunk, chunks, runs * run_blocks)
    for block in range(first_block, end_block):
        run = block // run_blocks
        first, end = share(block % run_blocks, run_blocks, run_squares)
        count = end - first
        images, gradients = x + (run * x_run + group * x_group), y + (run * y_run + group * y_group + column)
        for tap in range(taps):
            entries = x_table + (tap * run_squares + first) * x_entries
            call(gather_x, (images, zeros, x_pitch, entries, count, depth, a + tap * depth, a_pitch, a_plane))
        call(gather_y, (gradients, zeros, y_pitch, y_table + first * y_entries, count, width, b, b_pitch, b_plane))
        for plane in range(planes):
            for p in range(first_panel, end_panel):
                left, right = a + plane * a_plane, b + (plane * b_plane + p * panel_width - column)
                c = totals + (plane * out_plane + p * (out_plane // panels))
                call(multiply, (left, a_pitch, right, b_pitch, count, c, 0, tiles, c, panel_width, block - first_block))


@Nest
def transform_planes(
    task: int,
    scratch: Floats,
    gather: int,
    table: Indices,
    x: Floats,
    x_planes: int,
    out: Floats,
    out_planes: int,
    plane: int,
    parts: int,
    lanes: int,
) -> None:
    """`out[i] = transform(x[i])`, each a square of planes. It takes filters to Winograd's domain and back."""
    index, part = divmod(task, parts)
    first, end = share(part, parts, plane // lanes)
    source, target = x + (index * x_planes * plane + first * lanes), out + (index * out_planes * plane + first * lanes)
    call(gather, (source, source, plane, table, 1, (end - first) * lanes, target, 0, plane))
