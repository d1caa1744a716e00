"""Eager PyTorch's answers, and the checks that every compiled library has to pass."""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from torchferry.api.matching import Sample, largest_error
from torchferry.api.session import Session
from torchferry.capture.export import Captured
from torchferry.capture.traceable import left_as_found
from torchferry.errors import InputError, MismatchError, UsageError
from torchferry.ir.graph import Graph


def _eager_sample(method: Captured, tensors: Sequence[torch.Tensor]) -> Sample:
    call = method.structure.call_with([tensor.clone() for tensor in tensors])
    with torch.no_grad():
        results = method.structure.tensors_of(method.eager(*call.args, **call.kwargs))
    outputs = (result.numpy(force=True).copy() for result in results)
    inputs = [tensor.numpy().copy() for tensor in tensors]
    return Sample(method.aten.name, inputs, dict(zip(method.aten.outputs, outputs, strict=True)))


@contextlib.contextmanager
def _from_initial_state(methods: Sequence[Captured]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for method in methods:
            stack.enter_context(left_as_found(method.eager, method.written))
        yield


def example_samples(methods: Sequence[Captured]) -> list[Sample]:
    """Every method in turn, twice over. The second round shows state that tracing missed."""
    with _from_initial_state(methods):
        try:
            return [_eager_sample(method, method.examples) for method in (*methods, *methods)]
        except Exception as error:
            raise UsageError(f"the model fails in eager on its example inputs: {error}") from error


def check_examples(session: Session, samples: Sequence[Sample]) -> None:
    for number, sample in enumerate(samples):
        is_repeat = number >= len(samples) // 2
        context = "on a second call with the examples" if is_repeat else "on the examples"
        try:
            largest_error(sample, session.run_flat(sample.method, sample.inputs), context)
        except MismatchError as error:
            if not is_repeat:
                raise
            raise MismatchError(
                f"{error}\nDoes the model keep state outside its buffers? Only tensors given "
                "to register_buffer carry over from call to call."
            ) from None


def example_sizes(method: Captured, graph: Graph) -> dict[str, int]:
    traced = {}
    for value, example in zip(graph.inputs.values(), method.examples, strict=True):
        for extent, size in zip(value.shape, example.shape, strict=True):
            for symbol in extent.atoms:
                offset, one = (extent.evaluate({symbol.key: n}) for n in (0, 1))
                traced[symbol.key] = (size - offset) // (one - offset)
    return traced


def _smallest_inputs(method: Captured, graph: Graph) -> Iterator[tuple[str, list[torch.Tensor]]]:
    """The examples, cut down so that one dynamic size is 0 or 1."""
    traced = example_sizes(method, graph)
    for symbol in graph.sizes:
        for small in range(symbol.bounds[0], min(2, traced[symbol.name])):
            sizes = traced | {symbol.name: small}
            pairs = zip(graph.inputs.values(), method.examples, strict=True)
            yield (
                f"{symbol.name} = {small}",
                [
                    example[tuple(slice(extent.evaluate(sizes)) for extent in value.shape)]
                    for value, example in pairs
                ],
            )


def check_smallest_sizes(
    session: Session, methods: Sequence[Captured], graphs: Sequence[Graph]
) -> None:
    """Export takes dynamic sizes to be 2 or more, so it misses a branch on `n == 1`."""
    for method, graph in zip(methods, graphs, strict=True):
        for label, tensors in _smallest_inputs(method, graph):
            session.reset()
            try:
                with _from_initial_state(methods):
                    sample = _eager_sample(method, tensors)
            except Exception:
                continue  # eager has no answer here to differ from
            try:
                largest_error(sample, session.run_flat(sample.method, sample.inputs), f"at {label}")
            except InputError:
                continue  # refused by name, which is no wrong answer
            except MismatchError as error:
                raise MismatchError(
                    f"{error}\nThe model treats this size specially; give the Dim min=2."
                ) from None
