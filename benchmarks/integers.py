"""Time 8-bit inference beside float32, ours and ONNX Runtime's, in one run, and print the medians as Markdown."""

import sys
from contextlib import ExitStack
from statistics import geometric_mean

import numpy as np

from harness import report
from harness.contender import Contender, Settings, machine_is_busy, race
from harness.options import add_timing_options, find_workloads, make_parser

ENGINES = ["ours-int8", "ours", "onnxruntime", "onnxruntime-int8"]
WORKLOADS = ["infer_bowl", "infer_mobilenet", "infer_resnet20", "infer_resnet50"]


def main() -> None:
    parser = make_parser(__doc__, WORKLOADS)
    add_timing_options(parser)
    options, rows, ratios = parser.parse_args(), [], []
    for workload in (workload for workload in find_workloads(options) if not workload.training):
        with ExitStack() as processes:
            field = [processes.enter_context(Contender(name, workload, Settings(options.threads))) for name in ENGINES]
            for contender in field:
                contender.warm_up()
            race(field, options.seconds, options.rounds)
            if machine_is_busy():
                print(f"{workload.name}: something else was running.", file=sys.stderr)
            times = [contender.checked().milliseconds for contender in field]
        ours, _, floats, theirs = (contender.first_results for contender in field)
        errors = [f"{np.linalg.norm(results - floats) / np.linalg.norm(floats):.1%}" for results in (ours, theirs)]
        ratios.append([time / times[0] for time in times[2:]])
        rows.append([workload.name, *map(report.number, times), *(f"{ratio:.2f}x" for ratio in ratios[-1]), *errors])
    means = [f"{geometric_mean(column):.2f}x" for column in zip(*ratios, strict=True)]
    header = ["ms", *ENGINES, "against its float32", "against its int8", "our error", "its error"]
    print(report.table(header, [*rows, ["geometric mean", *[""] * len(ENGINES), *means, "", ""]]))


if __name__ == "__main__":
    main()
