"""The shaders, their dispatches and the self-test, as the tables of c/gpu_tables.h."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from torchferry.backends.gpu.partition import Task, caches_of
from torchferry.backends.gpu.self_test import Tensor, Trial
from torchferry.backends.gpu.shader import Shader
from torchferry.codegen.expressions import Writer
from torchferry.codegen.literals import c_string
from torchferry.ir.control import Control
from torchferry.ir.nodes import Check
from torchferry.ir.value import Value
from torchferry.kernels.microkernels import indented
from torchferry.plan.arena import aligned
from torchferry.plan.plan import ARENA, MethodPlan, Plan

PIECE_DISPATCHES = 64
PIECE_TERMS = 1 << 32
"""The most in one command buffer, since the system ends any that runs for long."""
_NEVER = "TF_GPU_NEVER"
_UNIT = """\
#include "gpu_tables.h"
#ifdef TF_HAS_GPU
#define TF_TARGET
#define TF_FMA(a, b, c) ((a) * (b) + (c))
#include "maths.h"
static const char source[] = {source};
{tables}
#endif
"""


@dataclass(frozen=True, order=True)
class _Span:
    buffer: int
    offset: int
    bytes: int
    is_cache: bool = False


def _spans(method: MethodPlan, tasks: Sequence[Task]) -> dict[Value, _Span]:
    """An empty value may lie past its buffer's end, so it gets a span of no bytes."""
    caches = {cache for task in tasks for cache in caches_of(task.step.node)}
    bound = {value for task in tasks for shader in task.shaders for value in shader.pointers}
    places = {value: method.places[value] for value in bound if value.most_bytes}
    return dict.fromkeys(bound, _Span(ARENA, 0, 0)) | {
        value: _Span(place.buffer, place.offset, aligned(value.most_bytes), value in caches)
        for value, place in places.items()
    }


def _last_readers(method: MethodPlan, tasks: Sequence[Task]) -> dict[Value, int]:
    """Leaves out the values that the CPU may read at any time."""
    graph = method.graph
    if graph.invariant_count or any(isinstance(node, Control) for node in graph.nodes):
        return {}
    return {
        value: at
        for at, node in enumerate(task.step.node for task in tasks)
        for value in ((*node.outputs, *node.reads()) if node else ())
        if value not in graph.results
    }


def _row(*fields: object) -> str:
    return f"{{{', '.join(str(int(x) if isinstance(x, bool) else x) for x in fields)}}}"


class _Tables:
    def __init__(self, spans: Iterable[_Span]) -> None:
        self.lines: list[str] = []
        self.spans = {span: number for number, span in enumerate(sorted(set(spans)))}
        self.functions: dict[str, int] = {}
        """By their text."""
        self.threads: dict[int, int] = {}
        self._names: dict[tuple[str, ...], str] = {}

    def _defined(self, opening: str, body: Sequence[str], closing: str) -> str:
        """Returns its name, which NAME stands for in the opening. Equal ones are merged."""
        key = (opening, *body)
        if key not in self._names:
            name = self._names[key] = f"table{len(self._names)}"
            self.lines += [opening.replace("NAME", name), *body, closing]
        return self._names[key]

    def array(self, type_name: str, rows: Iterable[object]) -> str:
        items = [f"{row}," for row in rows]
        return self._defined(f"static {type_name} NAME[] = {{", items, "};") if items else "NULL"

    def dispatch(self, method: MethodPlan, shader: Shader, bindings: Sequence[str]) -> str:
        function = self.functions.setdefault(shader.text, len(self.functions))
        self.threads[function] = max(self.threads.get(function, 0), math.prod(shader.threads))
        writer = Writer(method.graph.symbols)
        for axis, count in enumerate((*shader.groups, shader.terms)):
            writer.line(f"counts[{axis}] = {writer.index(count)};")
        opening = "static void NAME(TF_UNUSED const int64_t *sizes, int64_t *counts) {"
        return _row(
            function,
            len(bindings),
            self.array("const tf_gpu_binding", bindings),
            self._defined(opening, writer.lines, "}"),
            _row(*shader.threads),
        )


def _step_rows(tables: _Tables, method: MethodPlan, tasks: Sequence[Task]) -> Iterator[str]:
    spans, last_readers = _spans(method, tasks), _last_readers(method, tasks)
    writers: dict[Value, int] = {}
    for at, task in enumerate(tasks):
        node = task.step.node
        writers |= dict.fromkeys(node.outputs if node else (), at)
        dispatches = []
        for shader in task.shaders:
            needs = {value: last_readers.get(value, _NEVER) for value in shader.written}
            bindings = [
                _row(
                    tables.spans[spans[values[0]]],
                    min(writers.get(value, -1) for value in values),
                    needs.get(values[0], -1),
                )
                for values in shader.bindings
            ]
            dispatches.append(tables.dispatch(method, shader, bindings))
        waits_for = (
            max((writers.get(value, -1) for value in node.reads()), default=-1)
            if isinstance(node, Check)
            else _NEVER
        )
        listed = tables.array("const tf_gpu_dispatch", dispatches)
        yield _row(bool(dispatches), waits_for, len(dispatches), listed)


def _tensor_row(tensor: Tensor) -> str:
    return _row(
        f"TF_OPERAND({tensor.place.buffer}, {tensor.place.offset})",
        tensor.bytes,
        f"TF_{tensor.dtype.name.upper()}",
        tensor.is_written,
        tensor.drawn,
        tensor.compared,
        tensor.first_position,
    )


def _trial_row(tables: _Tables, trial: Trial) -> str:
    return _row(
        c_string(trial.subject),
        trial.method,
        len(trial.steps),
        len(trial.tensors),
        tables.array("const int32_t", trial.steps),
        tables.array("const tf_gpu_tensor", map(_tensor_row, trial.tensors)),
        tables.array("const int64_t", trial.sizes),
        len(trial.sizes),
        f"{trial.widest}f",
        f"{trial.tolerance}f",
        trial.tries_subnormals,
    )


def tables_unit(
    plan: Plan,
    tasks: Sequence[Sequence[Task]],
    trials: Sequence[Trial],
    source: Callable[[Sequence[str]], str],
) -> str:
    methods = list(zip(plan.methods, tasks, strict=True))
    tables = _Tables(span for method in methods for span in _spans(*method).values())
    steps = [tables.array("const tf_gpu_step", _step_rows(tables, *one)) for one in methods]
    functions = [_row(f'"kernel{number}"', most) for number, most in tables.threads.items()]
    functions.append(_row('"copy_word"', 1))
    spans = (_row(span.buffer, span.is_cache, span.offset, span.bytes) for span in tables.spans)
    fields = {
        "source": "source",
        "source_bytes": "sizeof source - 1",
        "buffer_limit": plan.buffer_limit or 0,
        "piece_dispatches": PIECE_DISPATCHES,
        "piece_terms": PIECE_TERMS,
        "function_count": len(functions),
        "span_count": len(tables.spans),
        "trial_count": len(trials),
        "functions": tables.array("const tf_gpu_function", functions),
        "spans": tables.array("const tf_gpu_span", spans),
        "trials": tables.array("const tf_gpu_trial", (_trial_row(tables, t) for t in trials)),
        "steps": tables.array("const tf_gpu_step *const", steps),
    }
    lines = [
        *tables.lines,
        "const tf_gpu_program tf_the_gpu_program = {",
        *(f".{name} = {value}," for name, value in fields.items()),
        "};",
    ]
    return _UNIT.format(source=c_string(source(list(tables.functions))), tables=indented(lines))
