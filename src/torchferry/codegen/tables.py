"""The launch plan and the signatures, as the tables of program.h."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from torchferry.codegen.expressions import Writer
from torchferry.codegen.literals import c_string
from torchferry.codegen.steps import Step
from torchferry.ir.graph import Graph
from torchferry.ir.index import Index, Symbol
from torchferry.ir.nodes import Check
from torchferry.ir.value import Value
from torchferry.kernels.microkernels import indented
from torchferry.plan.plan import MethodPlan, Plan
from torchferry.plan.weights_file import Segment
from torchferry.runtime.schema import Procedure

_PROLOGUE = """\
#include "procedure.h"
#define TF_TARGET
#define TF_FMA(a, b, c) ((a) * (b) + (c))
#include "maths.h"
#ifdef TF_WEIGHTS_APART
#define tf_embedded_weights NULL
#else
extern const unsigned char tf_embedded_weights[] TF_HIDDEN;
#endif
"""


def _array(type_name: str, name: str, rows: Iterable[str]) -> list[str]:
    """C has no empty arrays, so an empty one is a null pointer."""
    items = [f"{row}," for row in rows]
    if not items:
        return [f"#define {name} NULL"]
    return [f"static const {type_name} {name}[] = {{", *items, "};"]


def _segments(name: str, segments: Sequence[Segment]) -> list[str]:
    return _array("tf_segment", name, (f"{{{one.start}, {one.size}}}" for one in segments))


def _extent(extent: Index, symbols: Sequence[Symbol]) -> str:
    if extent.constant is not None:
        return f"{{0, 0, {extent.constant}}}"
    (((symbol,), scale), *rest) = extent.terms
    number = [one.key for one in symbols].index(symbol.key)
    return f"{{{number}, {scale}, {rest[0][1] if rest else 0}}}"


def _argument(name: str, value: Value, extents: str = "NULL", staging: int = 0) -> str:
    text = f"{c_string(name)}, {c_string(value.signature)}"
    dtype = f"TF_{value.dtype.name.upper()}"
    return f"{{{text}, {dtype}, {value.rank}, {extents}, {staging}, {value.most_bytes}}}"


def _objection(graph: Graph, prefix: str) -> list[str]:
    writer = Writer(graph.symbols)
    with writer.block(f"static const char *{prefix}_objection(TF_UNUSED const int64_t *sizes)"):
        for guard in graph.guards:
            writer.line(f"if (!{writer.expr(guard.holds)}) return {c_string(guard.message)};")
        writer.line("return NULL;")
    return writer.lines


def _output_shape(graph: Graph, prefix: str) -> list[str]:
    writer = Writer(graph.symbols)
    declared = "const int64_t *sizes", "int has_run", "int32_t output", "int64_t *shape"
    parameters = ", ".join(f"TF_UNUSED {parameter}" for parameter in declared)
    with writer.block(f"static void {prefix}_output_shape({parameters})"):
        for number, value in enumerate(graph.outputs.values()):
            with writer.block(f"if (output == {number})"):
                for axis, extent in enumerate(value.shape):
                    writer.line(f"shape[{axis}] = -1;")
                    with writer.block("if (has_run)" if extent.depends_on_data else ""):
                        writer.line(f"shape[{axis}] = {writer.index(extent)};")
    return writer.lines


def _step_rows(steps: Sequence[Step]) -> Iterator[str]:
    first = 0
    for step in steps:
        failure = c_string(step.node.message) if isinstance(step.node, Check) else "NULL"
        yield f"{{{step.kernel}, {first}, {len(step.operands)}, {step.target}, {failure}}}"
        first += len(step.operands)


def _method_tables(method: MethodPlan, steps: Sequence[Step], prefix: str) -> list[str]:
    graph = method.graph
    lines, inputs = [], []
    for number, (name, value) in enumerate(graph.inputs.items()):
        extents = f"{prefix}_extents{number}"
        lines += _array("tf_extent", extents, (_extent(n, graph.sizes) for n in value.shape))
        inputs.append(_argument(name, value, extents, method.staging[value]))
    outputs = (_argument(name, value) for name, value in graph.outputs.items())
    sizes = (f"{{{c_string(s.name)}, {s.bounds[0]}, {s.bounds[1]}}}" for s in graph.sizes)
    operands = (
        ", ".join(f"TF_OPERAND({place.buffer}, {place.offset})" for place in step.operands)
        for step in steps
        if step.operands
    )
    return [
        *lines,
        *_array("tf_argument", f"{prefix}_inputs", inputs),
        *_array("tf_argument", f"{prefix}_outputs", outputs),
        *_array("tf_size", f"{prefix}_sizes", sizes),
        *_array("tf_step", f"{prefix}_steps", _step_rows(steps)),
        *_array("uint64_t", f"{prefix}_operands", operands),
        *_objection(graph, prefix),
        *_output_shape(graph, prefix),
    ]


def _method_row(method: MethodPlan, step_count: int, prefix: str) -> str:
    graph = method.graph
    marks = graph.invariant_count, step_count - len(method.commits)
    counts = len(graph.inputs), len(graph.outputs), len(graph.sizes), step_count, *marks
    tables = "inputs", "outputs", "sizes", "objection", "output_shape", "steps", "operands"
    fields = [c_string(graph.name), *map(str, counts), *(f"{prefix}_{name}" for name in tables)]
    return f"{{{', '.join(fields)}}}"


def program_unit(
    plan: Plan,
    steps: Mapping[str, Sequence[Step]],
    name: str,
    description: str,
    embeds_weights: bool,
    procedures: Sequence[Procedure],
    has_backend: bool,
    own_kernels: str,
) -> str:
    lines, rows = [], []
    for number, method in enumerate(plan.methods):
        own = steps[method.graph.name]
        lines += _method_tables(method, own, f"method{number}")
        rows.append(_method_row(method, len(own), f"method{number}"))
    segments = plan.weights.segments
    fields = {
        "name": c_string(name),
        "description": c_string(description),
        "own_kernels": c_string(own_kernels),
        "backend": "&tf_the_backend" if has_backend else "NULL",
        "method_count": len(rows),
        "methods": "methods",
        "procedure_count": len(procedures),
        "procedures": "procedures" if procedures else "NULL",
        "first_extra": plan.first_extra,
        "segment_count": len(segments),
        "segments": "segments",
        "blank_count": len(plan.blank_sizes),
        "blank_bytes": "blanks",
        "arena_bytes": plan.arena_bytes,
        "scratch_bytes": plan.scratch_bytes,
        "state_bytes": plan.weights.state_bytes,
        "initial_state": plan.weights.state_start,
        "weights_bytes": plan.weights.size,
        "weights_sums": f"{{{', '.join(f'{total}u' for total in plan.weights.sums)}}}",
        "table_count": len(plan.weights.tables),
        "tables": "weight_tables",
        "embedded_weights": "tf_embedded_weights" if embeds_weights else "NULL",
        "weights_header": f"{{{', '.join(map(str, plan.weights.header))}}}",
    }
    if has_backend:
        lines.append("extern const struct tf_backend tf_the_backend;")
    if procedures:
        lines += (f"int32_t {one.function}(tf_request *request);" for one in procedures)
        served = (f"{{{c_string(one.name)}, {one.function}}}" for one in procedures)
        lines += _array("tf_procedure", "procedures", served)
    lines += [
        *_segments("segments", segments),
        *_segments("weight_tables", plan.weights.tables),
        *_array("uint64_t", "blanks", map(str, plan.blank_sizes)),
        *_array("tf_method", "methods", rows),
        "const tf_program tf_the_program = {",
        *(f".{field} = {value}," for field, value in fields.items()),
        "};",
    ]
    return _PROLOGUE + indented(lines)


def entry_unit(name: str) -> str:
    """The one export. It includes none of our declarations, which the name could collide with."""
    return (
        '#include "attributes.h"\n'
        "extern const struct tf_api tf_function_table TF_HIDDEN;\n"
        f"TF_EXPORT const struct tf_api *{name}_api(void) {{ return &tf_function_table; }}\n"
    )
