"""Results as Markdown. A row is one workload: its `name`, `training`, and a record for each of its `engines`."""

import statistics
from collections.abc import Iterable, Sequence

from harness.contender import OURS


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def times(row: dict) -> dict[str, float]:
    return {engine: record["ms"] for engine, record in row["engines"].items() if record["ms"]}


def best_peer(row: dict) -> str | None:
    peers = {engine: ms for engine, ms in times(row).items() if engine != OURS}
    return min(peers, key=peers.__getitem__, default=None)


def speedup(row: dict) -> float | None:
    """How many times as fast as the best peer we are."""
    peer, measured = best_peer(row), times(row)
    return measured[peer] / measured[OURS] if peer and OURS in measured else None


def by_task(rows: Sequence[dict]) -> dict[str, list[dict]]:
    groups: dict[str, list[dict]] = {}
    for row in rows:
        groups.setdefault("Training step" if row["training"] else "Forward pass", []).append(row)
    return groups


def markdown(rows: Sequence[dict]) -> str:
    parts = [make(title, group) for make in (_times_table, _memory_table) for title, group in by_task(rows).items()]
    return "\n\n".join([*parts, "\n".join(f"- {note}" for note in _notes(rows))]).rstrip()


def _engines(rows: Sequence[dict]) -> list[str]:
    return list(dict.fromkeys(engine for row in rows for engine in row["engines"]))


def _times_table(title: str, rows: Sequence[dict]) -> str:
    engines, lines = _engines(rows), []
    for row in rows:
        measured, ratio = times(row), speedup(row)
        cells = [number(measured.get(engine)) for engine in engines]
        cells = [f"**{cell}**" if e == best_peer(row) else cell for e, cell in zip(engines, cells, strict=True)]
        lines.append([row["name"], *cells, f"{ratio:.2f}x" if ratio else "-"])
    if len(ratios := list(filter(None, map(speedup, rows)))) > 1:
        lines.append(["geometric mean", *[""] * len(engines), f"{statistics.geometric_mean(ratios):.2f}x"])
    return table([f"{title}, ms", *engines, "**best peer** / ours"], lines)


def _memory_table(title: str, rows: Sequence[dict]) -> str:
    engines = _engines(rows)
    lines = [[row["name"], *(number(row["engines"].get(e, {}).get("peak_mb")) for e in engines)] for row in rows]
    return table([f"{title}, peak MB", *engines], lines)


def _notes(rows: Sequence[dict]) -> Iterable[str]:
    gaps = [record["gap"] for row in rows for record in row["engines"].values() if record["gap"] is not None]
    if gaps:
        yield f"Outputs and first losses differ between engines by at most {max(gaps):.0e} of their largest value."
    if busy := [row["name"] for row in rows if row["busy"]]:
        yield f"Other programs were running, so do not trust the times of: {', '.join(busy)}."
    for row in rows:
        if row["random"] and len(times(row)) > 1:
            yield f"{row['name']}: not compared, since each engine draws its own dropout."
        for engine, record in row["engines"].items():
            if record["error"]:
                yield f"{row['name']}: {engine} failed: {record['error']}"
