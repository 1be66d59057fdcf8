"""Time pycaffe-lite on all its threads against one thread."""

from harness import report
from harness.contender import OURS, Contender, Settings, race
from harness.options import add_timing_options, find_workloads, make_parser


def main() -> None:
    parser = make_parser(__doc__)
    add_timing_options(parser)
    options = parser.parse_args()
    rows = []
    for workload in find_workloads(options):
        with (
            Contender(OURS, workload, Settings(1)) as one,
            Contender(OURS, workload, Settings(options.threads)) as many,
        ):
            for contender in (one, many):
                contender.warm_up()
            race([one, many], options.seconds, options.rounds)
            slow, fast = one.checked().milliseconds, many.checked().milliseconds
        rows.append([workload.name, report.number(slow), report.number(fast), f"{slow / fast:.2f}x"])
    print(report.table(["ms", "1 thread", f"{options.threads} threads", "speed-up"], rows))


if __name__ == "__main__":
    main()
