"""The rate of `predict --passes` beside that of the same net's bare forward pass, on the net's own TEST data."""

import argparse
import statistics
import time

import pycaffe_lite as caffe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("weights")
    parser.add_argument("--passes", type=int, default=100)
    parser.add_argument("--batches", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with caffe.Predictor(options.model, options.weights).job(passes=options.passes, iterations=options.batches) as job:
        (net,), steps = job.nets, options.batches * job.rows.passes
        net.forward(**dict(zip(job.rows.tops, job.rows.batch(0), strict=True)))
        tasks = {
            "bare forward": lambda: [net.forward() for _ in range(steps)],
            "predict": lambda: job.join([job.run(job.share(0, 1))]),
        }
        rates = {name: [] for name in tasks}
        for _ in range(options.rounds):
            for name, task in tasks.items():
                start = time.perf_counter()
                task()
                rates[name].append(steps * job.rows.batch_size / (time.perf_counter() - start))
    bare, predict = map(statistics.median, rates.values())
    print(f"bare forward: {bare:,.0f} images/s\npredict: {predict:,.0f} images/s ({predict / bare:.0%})")


if __name__ == "__main__":
    main()
