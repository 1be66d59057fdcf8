"""Seeded checks that any input gives the reference's result or a CaffeError. Each returns what became of it.

For a longer campaign: python -m tests.reliability.properties graph 1000 2000
"""

import faulthandler
import logging
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite import capacity
from pycaffe_lite.formats.prototxt import parse_net
from pycaffe_lite.layers.registry import LAYER_TYPES
from pycaffe_lite.proto import caffe_pb2
from tests.layers.cases import CASES, Case
from tests.layers.harness import Run
from tests.layers.test_errors import mutated
from tests.plans import FORMS
from tests.reliability.guarded import GuardedDevice
from tests.reliability.random_nets import RandomNet

_HUGE = [40, 1000, 46341, 65536, 2**24 + 1, 2**31 - 1, 2**31, 2**32 - 1]
_ROUNDING = 3e-6
MEMORY = 2**28  # What the product is told that it has, so that huge cases end soon.


@contextmanager
def random_machine(rng):
    caffe.set_threads(rng.randint(1, 5))
    try:
        yield GuardedDevice(rng.choice(list(FORMS)), apart=rng.random() < 0.5)
    finally:
        caffe.set_threads(None)


def distance(got, want):
    """The largest difference, as a share of the largest value or of 1."""
    assert got.shape == want.shape
    finite = np.isfinite(want)
    return np.abs(got - want)[finite].max(initial=0) / np.abs(want[finite]).max(initial=1)


def _forward(sample, device):
    """Return the net, and the sides of its parameters and of its blobs that now hold results."""
    net = caffe.Net(sample.message, sample.phase, weights=sample.weights, device=device)
    net.forward(blob0=sample.values[0])
    return net, (["data"], ["data"])


def _backward(sample, device):
    sample.message.force_backward = True
    net = caffe.Net(sample.message, sample.phase, device=device)
    for _ in range(2):  # In TEST, the first backward pass replans, and the second runs what was planned.
        net.copy_from(sample.weights)
        net.clear_param_diffs()
        net.forward(blob0=sample.values[0])
        net.backward(**{sample.names[value]: diff for value, diff in sample.seeds.items()})
    return net, (["data", "diff"], ["data", "diff"])


def _step(sample, device):
    """The loss is each output times its seed, and at a rate of 1 each parameter's step is its gradient."""
    message, arrays = sample.message, {"blob0": sample.values[0]}
    for value, seed in sample.seeds.items():
        name = f"seed{value}"
        arrays[name] = seed
        message.input.append(name)
        message.input_shape.add(dim=seed.shape)
        options = {"eltwise_param": {"operation": "PROD"}, "loss_weight": [1]}
        message.layer.add(type="Eltwise", bottom=[sample.names[value], name], top=[f"loss{value}"], **options)
    solver = caffe.Solver(caffe_pb2.SolverParameter(net_param=message, base_lr=1), device=device)
    solver.net.copy_from(sample.weights)
    for name, array in arrays.items():
        solver.net.blobs[name].data[...] = array
    solver.step(1)
    return solver.net, (["data", "diff"], ["data"])


def graph(seed):
    """A random net goes forward, backward too, or through a solver's step. Then some of its blobs are looked at."""
    sample = RandomNet(seed)
    rng, want = sample.rng, sample.results()
    use = rng.choice([_forward, _backward, _backward, _step if sample.can_learn else _backward])
    with random_machine(rng) as device:
        net, sides = use(sample, device)
        keys = [key for key in want if key[0] in sides[key[2] is None]]
        results = [key for key in keys if key[2] is not None or key == ("diff", "blob0", None) or key[1] in net.outputs]
        errors = {}
        for key in [*results, *rng.sample(keys, min(len(keys), rng.choice([0, 1, 1, 8])))]:
            side, name, index = key
            got = getattr(net.blobs[name] if index is None else net.params[name][index], side)
            assert np.isfinite(got).all(), key
            errors[key] = distance(got, want[key])
    if not (doubts := {key: error for key, error in errors.items() if error > 1e-4}):
        return "right"
    # Near a tie or a kink, or where large terms cancel, rounding alone moves the result. Show that it does here.
    for _ in range(30):
        moved = sample.results(_ROUNDING)
        if not (doubts := {key: e for key, e in doubts.items() if e > 5 * distance(moved[key], want[key])}):
            return "within rounding"
    raise AssertionError(doubts)


def _with_huge_option(case, rng):
    name, spec = (LAYER_TYPES[case.type].options or [None])[0], case.spec
    fields = (
        [f for f in getattr(spec, name).DESCRIPTOR.fields if f.type in (f.TYPE_INT32, f.TYPE_UINT32)] if name else []
    )
    sizes = [field for field in fields if field.name in ("kernel_size", "stride", "pad", "dilation")]
    value = rng.choice(_HUGE)
    for field in rng.sample(sizes, rng.randint(1, len(sizes))) if sizes else rng.sample(fields, min(len(fields), 1)):
        number = min(value - (field.name == "pad"), 2**31 - 1 if field.type == field.TYPE_INT32 else value)
        if field.is_repeated:
            getattr(getattr(spec, name), field.name)[:] = rng.choice([[number], [number, 1], [1, number]])
        else:
            setattr(getattr(spec, name), field.name, number)
    return Case(case.type, f"{name} {{ {getattr(spec, name)} }}" if name else "", case.bottoms, case.tops, case.phase)


def _with_odd_bottoms(case, rng):
    """An axis of length 0 in every bottom, or a label or an index that may be out of range."""
    bottoms, given = list(case.bottoms), [i for i, bottom in enumerate(case.bottoms) if not isinstance(bottom, tuple)]
    if given and rng.random() < 0.6:
        bottoms[given[0]] = array = bottoms[given[0]].astype(np.float32)
        array.flat[rng.randrange(array.size)] = rng.choice([-1, 0.5, 99, 2**31, -(2**31), 1e30, np.nan, np.inf])
    else:
        axis = rng.choice([0, 0, 1, 2, 3])
        bottoms = [np.zeros([length * (i != axis) for i, length in enumerate(shape)]) for shape in case.shapes]
    return Case(case.type, case.options, bottoms, case.tops, case.phase)


def odd_case(rng):
    windows = [case for case in CASES if case.peer and ("kernel" in case.options or "sample" in case.type)]
    change = rng.choice([mutated, _with_huge_option, _with_odd_bottoms])
    pool = windows if change is _with_huge_option and rng.random() < 0.7 else CASES
    return change(rng.choice([case for case in pool if case.peer and "Parameter" not in case.type]), rng)


def layer(seed):
    """One layer with odd options, shapes or labels."""
    rng = random.Random(seed)
    case = odd_case(rng)
    with random_machine(rng) as device, np.errstate(all="ignore"):
        try:
            message = parse_net(case.net)
            outline = caffe.Net(message, case.phase)
            outline = outline.blobs.values(), outline.params.get("it", [])
            kernel = max([case.spec.pooling_param.kernel_size, *case.spec.convolution_param.kernel_size])
            if kernel > 40 or max(blob.count for blobs in outline for blob in blobs) > 200_000:  # For the reference.
                net = caffe.Net(message, case.phase)
                net.forward()
                net.backward()
                return "ran, too large to compare"
            net = caffe.Net(message, case.phase, device=device)
            blobs = [*(net.blobs[name] for name in case.spec.bottom), *net.params.get("it", [])]
            arrays = [*case.inputs(), *case.blobs([blob.shape for blob in blobs[len(case.bottoms) :]])]
            for blob, array in zip(blobs, arrays, strict=True):
                blob.data[...] = array
            tops = net.forward()
            diffs = dict(zip(case.spec.top, case.top_diffs([tops[name].shape for name in case.spec.top]), strict=True))
            net.backward(**{name: diffs.get(name, 0 * tops[name]) for name in net.outputs})
        except caffe.CaffeError:
            return "refused"
        if any(not np.abs(array).max(initial=0) < 1e6 for array in arrays):
            return "ran, out of range"
        run = Run(case)
        pairs = [(tops[name], want) for name, want in zip(case.spec.top, run.tops, strict=False)]
        if case.tops == len(run.tops):
            pairs += [(blob.diff, want) for blob, want in zip(blobs, run.backward(), strict=True)]
        for number, (got, want) in enumerate(pairs):
            assert distance(got, np.where(np.abs(want) < 1e30, want, np.nan)) < 1e-4, (number, case.name)
    return "right"


def weights(seed):
    """A weights file with changed, dropped or added bytes gives an error, or exactly the values that it holds."""
    sample = RandomNet(seed % 4 + 4)
    rng, stored = random.Random(seed), sample.weights
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.caffemodel")
        caffe.Net(sample.message, caffe.TEST, weights=stored).save(path)
        content = bytearray(path.read_bytes())
        marks = [at for at in range(len(content)) if content.startswith(b"layer", at)] + [len(content) - 100]
        for _ in range(rng.randint(1, 3)):
            at = max(rng.choice(marks) + rng.randint(-5, 100), 0)
            content[at : at + rng.choice([0, 1, 1, 1, 1, 10**9])] = rng.randbytes(rng.choice([0, 1, 1, 1, 1, 1]))
        path.write_bytes(content)
        net = caffe.Net(sample.message, caffe.TEST)
        try:
            net.copy_from(path, strict=True)
        except caffe.CaffeError:
            return "refused"
    assert all(array.tobytes() in content for arrays in net.read_weights().values() for array in arrays)
    net.forward(blob0=sample.values[0])
    return "loaded"


def main(name, first, last):
    faulthandler.enable()
    logging.disable()
    capacity.memory_bytes = lambda: MEMORY
    outcomes = Counter()
    for seed in range(int(first), int(last)):
        faulthandler.dump_traceback_later(120, exit=True)
        print(seed, end="\r", flush=True)
        start = time.process_time()
        try:
            outcomes[globals()[name](seed)] += 1
        except Exception:
            outcomes["FAILED"] += 1
            print(f"Seed {seed} failed: {traceback.format_exc(-3)}")
        if (seconds := time.process_time() - start) > 5:
            print(f"Seed {seed} took {seconds:.0f} s")
    print(dict(outcomes))
    return outcomes["FAILED"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
