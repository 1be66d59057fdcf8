"""Draw run.py's JSON as one picture: our speed on each net beside the fastest peer's."""

import argparse
import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness import report
from harness.contender import OURS

NAMES = {"torch": "PyTorch", "compile": "torch.compile", "graphs": "torch.compile, CUDA graphs"}
NAMES |= {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "mnn": "MNN", "caffe": "Caffe"}
BLUE, GREY, INK = "#1668b8", "#b4bac2", "#30343a"


def draw(axes: Axes, title: str, rows: list[dict], widest: float) -> None:
    for place, row in enumerate(rows):
        peer, times = report.best_peer(row), report.times(row)
        ours = f"{report.speedup(row):.2f}x, {report.number(times[OURS])} ms"
        theirs = f"{NAMES[peer.removesuffix('-nhwc')]}, {report.number(times[peer])} ms"
        for offset, length, colour, name, text in (
            (-0.19, report.speedup(row), BLUE, "pycaffe-lite", ours),
            (0.19, 1, GREY, "fastest peer", theirs),
        ):
            bar = axes.barh(place + offset, length, 0.36, color=colour, label=None if place else name)
            axes.bar_label(bar, [text], padding=4, fontsize=9, color=INK)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.set(xlim=(0, widest * 1.4), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    axes.set_title(title, loc="left", fontweight="bold")
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(length=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="from run.py --json")
    parser.add_argument("picture", type=Path, help="a .png or .svg to write")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    rows = [row for row in results["rows"] if report.speedup(row)]
    if not rows:
        parser.error(f"{options.results} has no net with times for both ours and a peer")

    groups = report.by_task(rows)
    figure = Figure(figsize=(8, 1.2 + 0.55 * len(rows)), dpi=130, layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=[len(group) for group in groups.values()])[:, 0]
    for axes, (title, group) in zip(panels, groups.items(), strict=True):
        draw(axes, title, group, widest=max(1, *map(report.speedup, rows)))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    figure.supxlabel(f"Speed: longer is faster\n{results['setup']}", fontsize=8, color=INK)
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
