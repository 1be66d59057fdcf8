"""A search for each layer's widths, scored as AutoQKeras scores its trials."""

import hashlib
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.quantise.conversion import Conversion
from pycaffe_lite.compress.quantise.samples import Batch, Probe, Samples
from pycaffe_lite.compress.quantise.structure import inference_nodes
from pycaffe_lite.compress.quantise.widths import BIAS_BITS, Bits, Choice, Widths
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.layers.integer import checked_bits
from pycaffe_lite.predict.charts import chart
from pycaffe_lite.predict.head import find_head
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)

REFERENCE_BITS = 16
ENDINGS = ("_search.jsonl", "_search.png")
_CENTRES = 3  # Average widths that the first trials try, for the weights and for the activations.


@dataclass(frozen=True)
class Search:
    trials: int = 40
    widths: Sequence[int] = (4, 5, 6, 8, 16)
    delta: float = 5  # The percentage of accuracy that it is worth to be `rate` times smaller.
    rate: float = 2
    seed: int = 0

    def __post_init__(self) -> None:
        for bits in self.widths:
            checked_bits(bits, "A width to search")
        if not (0 <= self.delta < math.inf and 1 < self.rate < math.inf and self.trials > 0 and self.widths):
            raise CaffeError("A search needs a trial, a width, a delta of at least 0 and a rate above 1.")

    def forgiving_factor(self, bits: int, reference: int) -> float:
        return 1 + self.delta / 100 * math.log(reference / bits) / math.log(self.rate)


class Trial(NamedTuple):
    bits: int
    accuracy: float
    score: float


@dataclass(frozen=True)
class Found:
    choice: Choice
    best: Trial
    trials: list[Trial]
    uniform_bits: int  # At 8 bits throughout.

    def __str__(self) -> str:
        change = self.best.bits / self.uniform_bits - 1
        return (
            f"The best of {len(self.trials)} trials has {self.best.bits:,} bits of weights and activations, "
            f"{abs(change):.1%} {'more' if change > 0 else 'fewer'} than at 8 bits throughout."
        )

    def draw(self, path: StrPath) -> None:
        sizes, accuracies, _ = np.transpose(self.trials) * [[1e-6], [100], [1]]
        with chart(path, 6.4, 4) as figure:
            axes = figure.subplots()
            axes.scatter(sizes, accuracies, 18, alpha=0.6, label="Trials")
            axes.scatter(self.best.bits * 1e-6, self.best.accuracy * 100, 140, "C3", marker="*", label="Best score")
            axes.axvline(self.uniform_bits * 1e-6, color="grey", linestyle=":", label="8 bits throughout")
            axes.set(xlabel="Millions of bits: weights, and one record's activations")
            axes.set(ylabel="Accuracy on the search's records (%)")
            axes.legend(loc="lower right", frameon=True)


class Setting(NamedTuple):
    name: str
    options: Sequence[int]
    size: int  # How many numbers have this width.


class Space:
    """The conversion's own widths are the limits."""

    def __init__(self, conversion: Conversion, widths: Sequence[int]) -> None:
        structure, limits = conversion.structure, conversion.choice
        self._structure = structure

        def up_to(limit: int, options: Sequence[int]) -> list[int]:
            return sorted({bits for bits in options if bits <= limit}) or [limit]

        self.weights, self.biases, self.activations = {}, {}, {}
        for unit, limit in limits.units.items():
            if unit.has_weights:
                size, outputs = (
                    conversion.model.weights[unit.name][0].size,
                    len(conversion.calibration.means[unit.output]),
                )
                self.weights[unit] = Setting(f"weights of {unit.name}", up_to(limit.weights, widths), size)
                self.biases[unit] = Setting(f"bias of {unit.name}", up_to(limit.bias, BIAS_BITS), outputs)
        stored = {unit.output for unit in structure.units}
        stored |= {value for unit in structure.units for value in unit.head.bottoms} - structure.rounded
        for group in limits.groups:
            size = sum(conversion.calibration.means[value].size for value in stored if structure.groups[value] is group)
            most = min(limits.units[unit].activations for unit in group.readers or group.writers)
            self.activations[group] = Setting(f"activations {group.name}", up_to(most, widths), size)
        self.settings = [*self.weights.values(), *self.biases.values(), *self.activations.values()]

    def choice(self, position: Callable[[Setting], int]) -> Choice:
        def bits(setting: Setting) -> int:
            return setting.options[position(setting)]

        units = {unit: Bits(bits(own), bias=bits(self.biases[unit])) for unit, own in self.weights.items()}
        return Choice(units, {group: bits(setting) for group, setting in self.activations.items()})

    def bits(self, choice: Choice) -> int:
        parameters = (own.size * choice.units[unit].weights for unit, own in self.weights.items())
        biases = (own.size * choice.units[unit].bias for unit, own in self.biases.items())
        return sum([*parameters, *biases, *(own.size * choice.groups[g] for g, own in self.activations.items())])

    def uniform_bits(self, width: int) -> int:
        return self.bits(Choice.of(self._structure, Widths(Bits(width, width))))

    def first_trials(self) -> Iterator[dict[str, int]]:
        """The widest, and then what would be best if all tensors mattered alike: one bit less for 4 times the size."""
        yield {setting.name: len(setting.options) - 1 for setting in self.settings}

        def allocations(settings: list[Setting]) -> Iterator[dict[str, int]]:
            typical = np.average([math.log(s.size, 4) for s in settings], weights=[s.size for s in settings])
            for centre in sorted({bits for s in settings for bits in s.options})[:_CENTRES][::-1]:
                ideal = [centre + typical - math.log(s.size, 4) for s in settings]
                yield {
                    s.name: int(np.abs(np.subtract(s.options, b)).argmin())
                    for s, b in zip(settings, ideal, strict=True)
                }

        kinds = (allocations(list(kind.values())) for kind in (self.weights, self.activations))
        for weights, activations in itertools.product(*kinds):
            yield weights | activations | {setting.name: 0 for setting in self.biases.values()}


def find_widths(conversion: Conversion, search: Search, samples: Samples, prefix: StrPath) -> Found:
    """Trials are kept beside `prefix`, and a later call goes on from them."""
    if samples.is_test_data:
        raise CaffeError(
            f"A search must not score on the TEST data that it reports, and {conversion.model.source} has no other. "
            "Give it a TRAIN data layer, or use --data FILE.npz."
        )
    optuna, space = require("optuna", "search"), Space(conversion, search.widths)
    journal, picture = (Path(os.fspath(prefix) + ending) for ending in ENDINGS)
    study, reference = (
        _study(journal, _fingerprint(conversion, search, space, samples), search.seed),
        space.uniform_bits(REFERENCE_BITS),
    )

    def finished() -> list[Any]:
        return study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])

    def objective(trial: Any) -> float:
        choice = space.choice(lambda setting: trial.suggest_int(setting.name, 0, len(setting.options) - 1))
        bits, accuracy = space.bits(choice), _accuracy(conversion.integer_model(choice), samples.batches)
        trial.set_user_attr("bits", bits)
        trial.set_user_attr("accuracy", accuracy)
        logger.info(
            "Trial %d of %d: %s bits, accuracy %.2f%%", len(finished()) + 1, search.trials, f"{bits:,}", 100 * accuracy
        )
        return accuracy * search.forgiving_factor(bits, reference)

    for parameters in space.first_trials():
        study.enqueue_trial(parameters, skip_if_exists=True)
    study.optimize(objective, n_trials=max(search.trials - len(finished()), 0))
    best = study.best_trial
    first, *trials = (Trial(score=trial.value, **trial.user_attrs) for trial in (best, *finished()))
    found = Found(space.choice(lambda setting: best.params[setting.name]), first, trials, space.uniform_bits(8))
    found.draw(picture)
    return found


def _study(journal: Path, fingerprint: str, seed: int) -> Any:
    optuna = require("optuna", "search")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    files = optuna.storages.journal
    journal.parent.mkdir(parents=True, exist_ok=True)
    try:
        backend = files.JournalFileBackend(str(journal), files.JournalFileOpenLock(str(journal)))
        storage = optuna.storages.JournalStorage(backend)
    except (ValueError, KeyError, TypeError) as error:
        raise CaffeError(f"{journal} is not the record of a search. Delete it, or choose another --output.") from error
    if set(optuna.get_all_study_names(storage)) - {fingerprint}:
        raise CaffeError(
            f"{journal} is of a search with another model, data or settings. Delete it, or choose another --output."
        )
    study = optuna.create_study(storage=storage, study_name=fingerprint, direction="maximize", load_if_exists=True)
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32, n_startup_trials=1)
    return study


def _fingerprint(conversion: Conversion, search: Search, space: Space, samples: Samples) -> str:
    digest = hashlib.sha256(repr((space.settings, float(search.delta), float(search.rate))).encode())
    for array in itertools.chain(*conversion.model.arrays().values(), *(batch.values() for batch in samples.batches)):
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _accuracy(model: Model, batches: Sequence[Batch]) -> float:
    head = find_head([node.layer.spec for node in inference_nodes(model) if not node.is_added])
    label, nodes = head.label or "label", inference_nodes(replace(model, net=caffe_pb2.NetParameter(layer=head.layers)))
    if label not in batches[0]:
        raise CaffeError(f"A search scores by accuracy, but the data of {model.source} has no '{label}'.")
    outputs = Probe(model, nodes, nodes[-1].tops[:1], batches[0]).run(batches)
    guesses = np.concatenate([scores.argmax(1).ravel() for (scores,) in outputs])
    labels = np.concatenate([batch[label].ravel() for batch in batches])
    if guesses.shape != labels.shape:
        raise CaffeError(f"A search scores by accuracy, but '{label}' is not one class for each prediction.")
    return float((guesses == labels)[labels != head.ignored_label].mean())
