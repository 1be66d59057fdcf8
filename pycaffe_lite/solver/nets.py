"""The nets that a solver names, and whether they can learn."""

from collections.abc import Iterator
from typing import TypeAlias

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.device import Device
from pycaffe_lite.net.net import Net, load_net
from pycaffe_lite.proto import caffe_pb2

Definition: TypeAlias = str | caffe_pb2.NetParameter
_TRAIN_FIELDS = ("net", "net_param", "train_net", "train_net_param")


def create_nets(options: caffe_pb2.SolverParameter, source: str, device: Device, seed: int) -> tuple[Net, list[Net]]:
    def create(definition: Definition, phase: int, state: caffe_pb2.NetState) -> Net:
        message = caffe_pb2.NetParameter()
        message.CopyFrom(load_net(definition) if isinstance(definition, str) else definition)
        message.state.MergeFrom(state)
        phase = state.phase if state.HasField("phase") else phase
        return Net(
            message, phase, device=device, seed=seed, source=definition if isinstance(definition, str) else source
        )

    given = list(filter(options.HasField, _TRAIN_FIELDS))
    if len(given) != 1:
        problem = f"has both {' and '.join(given)}. Keep one" if given else 'names no net. Add net: "..."'
        raise CaffeError(f"{source} {problem}.")
    tests = list(_test_definitions(options, getattr(options, given[0]) if given[0] in ("net", "net_param") else None))
    for field in ("test_iter", "test_state"):
        if (count := len(getattr(options, field))) not in (0, len(tests)):
            raise CaffeError(f"{source} has {count} {field} for {len(tests)} test net(s). Give one for each, or none.")
    if min(options.test_iter, default=1) < 1:
        raise CaffeError(f"{source}: test_iter is less than 1. Raise it, or remove it to test on every record once.")
    train = create(getattr(options, given[0]), caffe_pb2.TRAIN, options.train_state)
    states = options.test_state or [caffe_pb2.NetState()] * len(tests)
    return train, [create(test, caffe_pb2.TEST, state) for test, state in zip(tests, states, strict=True)]


def _test_definitions(options: caffe_pb2.SolverParameter, shared: Definition | None) -> Iterator[Definition]:
    """The test nets in Caffe's order. A net for both phases makes up the number."""
    own = [*options.test_net_param, *options.test_net]
    yield from own
    if shared is not None:
        wanted = len(options.test_iter) or len(options.test_state) or int(options.test_interval > 0)
        yield from [shared] * (wanted - len(own))


def check_can_learn(net: Net) -> None:
    engine = net.engine
    if not engine.has_loss:
        raise CaffeError(
            f"{net.source} has no loss in the TRAIN phase, so nothing would be learnt. "
            "Add a loss layer, or a loss_weight to a layer."
        )
    for layer in net.feeds:
        layer.feed.check_for_training()
    trained = [parameter.value for parameter in engine.parameters.unique if parameter.lr_mult]
    # Zeros in the filters of two or more layers stop every gradient, whatever the biases and slopes hold.
    filters = [slot for slot in trained if len(slot.shape) > 1 and sum(length > 1 for length in slot.shape) > 1]
    if trained and not any(slot.read().any() for slot in (filters if len(filters) > 1 else trained)):
        raise CaffeError(
            f"Every weight of {net.source} is zero, so it cannot learn. "
            'Add weight_filler { type: "msra" } to its layers, or start from --weights.'
        )
