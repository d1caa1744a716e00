"""torch.cond and torch.while_loop."""

from collections.abc import Callable, Sequence
from typing import Any

from torchferry.ir.control import Cond, While
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, scalar
from torchferry.lower.table import LOWERINGS, Refusal

Subgraph = Callable[..., list[Any]]


def _as_flag(b: Builder, test: Value | Scalar) -> Value:
    if isinstance(test, Value):
        return b.map((), lambda _: b.only_element(test).to(DType.bool))
    return b.map((), lambda _: scalar(test, DType.bool))


def _region(
    b: Builder,
    name: str,
    compute: Callable[[], Sequence[Any]],
    outputs: Sequence[Value],
    filled: Sequence[Value] = (),
) -> Graph:
    with b.region() as nodes:
        for source, output in zip(compute(), outputs, strict=True):
            if not isinstance(source, Value) or source.rank != output.rank:
                raise Refusal("every result must be a tensor, of one shape on all paths")
            b.require_shape(source.shape, output.shape)
            b.copy(source, output)
    inner = {value for node in nodes for value in node.outputs}
    outer = (v for node in nodes for v in node.reads() if v not in inner and v.data is None)
    return Graph(
        name=name,
        nodes=tuple(nodes),
        inputs={value.name: value for value in outer},
        outputs={value.name: value for value in (*outputs, *filled)},
    )


def cond(
    b: Builder, test: Value | Scalar, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Any]
) -> list[Value]:
    results, flag = b.results, _as_flag(b, test)
    regions = (
        _region(b, "if true", lambda: if_true(*operands), results),
        _region(b, "if false", lambda: if_false(*operands), results),
    )
    b.add(Cond(output=b.nothing(), regions=regions, flag=flag, results=tuple(results)))
    return results


def loop(
    b: Builder,
    carried: Sequence[Value],
    start: Sequence[Any],
    test: Callable[[], Value | Scalar],
    body: Callable[[], Sequence[Any]],
    filled: Sequence[Value] = (),
) -> None:
    """`body` gives the next values of `carried`. Each pass also writes a part of `filled`."""
    flag = b.value(DType.bool, ())
    upcoming = [b.value(value.dtype, value.shape) for value in carried]
    regions = (
        _region(b, "start", lambda: start, carried),
        _region(b, "test", lambda: [_as_flag(b, test())], [flag]),
        _region(b, "body", body, upcoming, filled),
        _region(b, "carry", lambda: upcoming, carried),
    )
    b.add(While(output=b.nothing(), regions=regions, flag=flag, results=(*carried, *filled)))


def while_loop(
    b: Builder, test: Subgraph, body: Subgraph, start: Sequence[Any], fixed: Sequence[Any]
) -> list[Value]:
    results = b.results
    loop(b, results, start, lambda: test(*results, *fixed)[0], lambda: body(*results, *fixed))
    return results


LOWERINGS.update({"cond": cond, "while_loop": while_loop})
