"""Whether a quantized library's answers are still the model's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch import fx

from torchferry.aten import AtenMethod
from torchferry.check import quant_error
from torchferry.check.quant_error import QuantError
from torchferry.check.quantization.near_ties import Choices, PerturbedAnswers
from torchferry.check.tolerance import Sample
from torchferry.errors import MismatchError
from torchferry.ir.value import Array
from torchferry.quant import format_named
from torchferry.quant.format import Limits

MOST_SHARE_WRONG = 0.1
"""Of an integer or boolean output, apart from near ties."""
MOST_OF_A_RANKING_WRONG = 0.3
"""Its n-th place counts 1/n, so the last two of a top five may be wrong, and the first may not."""
MOST_ERROR_OF_PROBABILITIES = 0.5
"""Of those that a choice picks. Softmax magnifies ordinary rounding, which excuses this much."""

Outputs = Iterable[Sequence[Array]]
_MOST_PAIRS = 1 << 24


def _described(limits: Limits) -> str:
    return (
        f"a relative error of {limits.output:.0%} in floats ({limits.part:.0%} in any part), and "
        f"{MOST_SHARE_WRONG:.0%} wrong integers or booleans "
        f"({MOST_OF_A_RANKING_WRONG:.0%} of a ranking), apart from near ties"
    )


def _axis_of_items(node: fx.Node, is_picked: bool) -> int | None:
    """Where an output lists items whose order may differ."""
    shape = getattr(node.meta.get("val"), "shape", ())
    from_data = [
        n for n, size in enumerate(shape) if not isinstance(size, int) and size.node.hint is None
    ]
    if from_data:
        return from_data[0]
    is_table = len(shape) > 1 and node.meta["val"].is_floating_point()
    return len(shape) - 2 if is_picked and is_table else None


def _is_improbable(found: QuantError, expected: Array) -> bool:
    """Whether probabilities are further off than any noise may excuse."""
    if (found.error or 0) <= MOST_ERROR_OF_PROBABILITIES:
        return False
    numbers = expected.astype(np.float64)
    return bool(numbers.min() >= 0 and numbers.max() <= 1 and (numbers % 1).any())


class _Discrepancy:
    """An output that differs from eager's, and the evidence that near ties are the cause."""

    def __init__(
        self, got: Array, expected: Array, axis: int | None, is_ranked: bool, most_error: float
    ) -> None:
        self._got, self._expected, self.axis = got, expected, axis
        self._most = MOST_SHARE_WRONG if quant_error.is_whole(expected) else most_error
        self._is_ranking = is_ranked and got.ndim > 0 and got.size * got.shape[-1] <= _MOST_PAIRS
        self._most = MOST_OF_A_RANKING_WRONG if self._is_ranking else self._most
        self._seen = np.zeros((2, *got.shape), bool)
        """Whether each element was in some answer, no later than its place; and no earlier."""
        self._sizes: set[int] = set()
        self.error = float("inf")
        self.weigh(expected)

    def weigh(self, answer: Array) -> None:
        got, errors = self._got, [self.error]
        self._sizes.add(answer.size)
        if got.shape == answer.shape and not quant_error.is_whole(got):
            errors.append(quant_error.measure("", "", got, answer).error or 0)
        elif got.shape == answer.shape == self._expected.shape and got.size:
            self._seen |= got == answer
            if self._is_ranking:
                places, matches = np.arange(got.shape[-1]), got[..., None] == answer[..., None, :]
                ranks = np.where(matches.any(-1), matches.argmax(-1), len(places))
                self._seen |= np.stack([ranks <= places, ranks >= places])
                weights = np.broadcast_to(1 / (places + 1), got.shape)
                errors.append(float(np.average(~self._seen.all(0), weights=weights)))
            else:
                errors.append(
                    quant_error.share_wrong(got, self._expected, ~(self._seen[0] & self._seen[1]))
                )
        if self.axis is not None:
            errors.append(quant_error.error_in_any_order(got, answer, self.axis))
        self.error = min(errors)

    @property
    def fault(self) -> str | None:
        if not min(self._sizes) <= self._got.size <= max(self._sizes):
            return "near ties do not account for its size"
        if self.error <= self._most:
            return None
        if quant_error.is_whole(self._got):
            share = min(self.error, 1)
            return f"{share:.0%} are wrong apart from near ties; the limit is {self._most:.0%}"
        return f"the limit is {self._most:.0%}, and near ties do not account for it"


class QuantEvaluator:
    """`samples` are the calls that a build is judged on, in order from the initial state."""

    def __init__(
        self, methods: Mapping[str, AtenMethod], samples: Sequence[Sample], quantize: str
    ) -> None:
        self.methods, self.samples, self.quantize = methods, samples, quantize
        self.format = quantize
        """Its name in `FORMATS`. Messages have the user's word for it, `quantize`."""
        self.kept_in_float: list[str] = []
        """Each layer that is not quantized, with the reason."""
        self.deciding_layers: set[str] = set()
        """The last ones before the choices that have been found wrong."""
        state = {path for method in methods.values() for path in method.updates}
        self._choices = {name: Choices(method, state) for name, method in methods.items()}

    @property
    def limits(self) -> Limits:
        return format_named(self.format).limits

    def errors(self, samples: Sequence[Sample], outputs: Outputs) -> list[QuantError]:
        """For each output of each call."""
        return [
            one
            for count, (sample, own) in enumerate(zip(samples, outputs, strict=True), 1)
            for one in self._of_call(samples, count, dict(zip(sample.outputs, own, strict=True)))
        ]

    def refuse_faults(self, errors: Iterable[QuantError], context: str, advice: str) -> None:
        if faults := [one for one in worst(errors) if one.fault]:
            lines = "".join(f"\n  {one}" for one in faults)
            raise MismatchError(
                f"{context}, quantizing costs too much:{lines}\n"
                f"{self.quantize} may cost {_described(self.limits)}.\n{advice}".rstrip()
            )

    def compare(
        self, here: Sequence[QuantError], there: Sequence[QuantError], context: str
    ) -> None:
        """Another target may not be much worse than this machine."""
        for own, other in zip(here, there, strict=True):
            if own.error is None or other.error is None or other.has_near_ties:
                continue
            if other.error > 2 * own.error + self.limits.slack:
                raise MismatchError(f"{context}: {other}, against {own.error:.2%} on this machine")

    def _typical(self, samples: Sequence[Sample], method: str, name: str) -> float:
        alike = (one.outputs[name] for one in (*self.samples, *samples) if one.method == method)
        sizes = np.abs(np.concatenate([array.astype(np.float64).ravel() for array in alike]))
        sizes = sizes[np.isfinite(sizes)]
        return float(np.median(sizes)) if sizes.size else 0

    def _measured(
        self, method: str, name: str, got: Array, expected: Array, typical: float = 0
    ) -> QuantError:
        """As if there were no ties."""
        found = quant_error.measure(method, name, got, expected, typical)
        most, fault = self.limits, None
        if found.shapes or (found.share_equal is not None and found.share_equal < 1):
            fault = "it does not depend on a choice, so it must be exact"
        elif found.error is not None and found.error > most.output:
            fault = f"the limit is {most.output:.0%}"
        elif found.error and (part := quant_error.error_of_worst_part(got, expected)) > most.part:
            fault = f"a part of it is {part:.0%} off; the limit is {most.part:.0%}"
        return replace(found, fault=fault)

    def _of_call(
        self, samples: Sequence[Sample], count: int, outputs: Mapping[str, Array]
    ) -> list[QuantError]:
        sample = samples[count - 1]
        method, choices = self.methods[sample.method], self._choices[sample.method]
        errors, discrepancies = {}, {}
        for name, expected in sample.outputs.items():
            got, node = np.asarray(outputs[name]), method.outputs[name]
            is_few = expected.size < quant_error.LEAST_ELEMENTS
            typical = self._typical(samples, sample.method, name) if is_few else 0
            errors[name] = found = self._measured(sample.method, name, got, expected, typical)
            is_part_wrong = found.error is not None and found.error <= self.limits.output
            axis = _axis_of_items(node, node in choices.picked)
            is_excusable = axis is not None or not (
                is_part_wrong or _is_improbable(found, expected)
            )
            if found.fault and node in choices.affected and is_excusable:
                discrepancies[name] = _Discrepancy(
                    got, expected, axis, node in choices.ranked, self.limits.output
                )
        if undecided := [name for name, discrepancy in discrepancies.items() if discrepancy.fault]:
            perturbed = PerturbedAnswers(
                self.methods, samples[:count], undecided, self.limits.usual
            )
            for answers in perturbed:
                for name, answer in answers.items():
                    discrepancies[name].weigh(answer)
                if not any(discrepancy.fault for discrepancy in discrepancies.values()):
                    break
            else:
                self.deciding_layers |= perturbed.last_layers
        for name, discrepancy in discrepancies.items():
            fault = discrepancy.fault
            is_tie = not fault and (name in undecided or discrepancy.axis is not None)
            errors[name] = replace(errors[name], fault=fault, has_near_ties=is_tie)
        return list(errors.values())


def worst(errors: Iterable[QuantError]) -> list[QuantError]:
    """One for each output, from the call that did worst."""

    def badness(one: QuantError) -> tuple[bool, bool, float]:
        wrong = -1 if one.share_equal is None else 1 - one.share_equal
        return bool(one.fault), bool(one.shapes), wrong if one.error is None else one.error

    by_output: dict[tuple[str, str], list[QuantError]] = {}
    for one in errors:
        by_output.setdefault((one.method, one.output), []).append(one)
    return [max(own, key=badness) for own in by_output.values()]
