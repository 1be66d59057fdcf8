"""Tables for a terminal."""

from collections.abc import Iterable, Sequence


def in_columns(rows: Iterable[Sequence[object]], alignments: str) -> str:
    """Pad each column to its widest cell. `alignments` has a `<` or a `>` for each column."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip() for row in cells)
