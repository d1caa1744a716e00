"""C for the nodes that call hand-written C: a kernel, described by a structure, or a routine."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from torchferry.codegen.expressions import Writer
from torchferry.codegen.kernel import ENTRY, NAME, SIZES, TUNED, KernelSource, loop_functions
from torchferry.codegen.literals import c_number
from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Symbol, product
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.nodes import (
    Attention,
    Chain,
    KernelCall,
    LayerNorm,
    Matmul,
    QuantizeInput,
    Routine,
    Softmax,
)
from torchferry.ir.value import Value, View
from torchferry.kernels.microkernels import indented

Field = View | Index | int | str | None


class Call:
    def __init__(self, symbols: Sequence[Symbol]) -> None:
        self.symbols, self.writer = symbols, Writer(symbols)
        self.functions: list[str] = []

    def text(self, field: Field) -> str:
        if isinstance(field, View):
            pointer = f"(float *)launch->operands[{self.writer.operand(field.value)}]"
            return pointer if field.offset == 0 else f"{pointer} + ({self.text(field.offset)})"
        return self.writer.index(field) if isinstance(field, Index) else str(field)

    def structure(self, kind: str, fields: Mapping[str, Field], prefix: str = "") -> str:
        """Declares the structure, and returns its address."""
        given = [f".{name} = {self.text(it)}," for name, it in fields.items() if it is not None]
        self.writer.lines += [f"const tf_{kind} {prefix}{kind} = {{", *given, "};"]
        return f"&{prefix}{kind}"

    def kernel(self, function: str, argument: str, kind: str) -> KernelSource:
        call = f"tf_run_{function}(launch, {argument});"
        lines = [*self.functions, f"{ENTRY} {{", SIZES, *self.writer.lines, call, "return 0;", "}"]
        return KernelSource(indented([TUNED, *lines]), tuple(self.writer.operands), kind)


def _finish(call: Call, node: Matmul, prefix: str) -> str | None:
    if node.epilogue.finish is None:
        return None
    writer = Writer(call.symbols, call.writer.operands)
    with (
        writer.block("for (int64_t i0 = first_row; i0 < end_row; i0++, line += stride)"),
        writer.block("for (int64_t i1 = first_column; i1 < end_column; i1++)"),
    ):
        writer.line("const float partial = line[i1 - first_column];")
        writer.line(f"line[i1 - first_column] = {writer.expr(node.epilogue.finish)};")
    ranges = ["stride", "first_row", "end_row", "first_column", "end_column"]
    call.functions += loop_functions(writer, f"{prefix}finish", [], ranges, "line")
    return f"{NAME}_{prefix}finish"


def _matrix_fields(node: Matmul) -> dict[str, Field]:
    return dict(zip(("groups", "rows", "columns"), node.matrices, strict=True))


def _convolution_fields(call: Call, node: Matmul, prefix: str) -> dict[str, Field]:
    window, image = node.window, node.input
    assert window
    pairs = {"stride": window.stride, "dilation": window.dilation}
    geometry: dict[str, Field] = {
        "height": image.shape[1],
        "width": image.shape[2],
        "out_height": node.shape[1],
        "out_width": node.shape[2],
        "kernel_height": window.kernel_size[0],
        "kernel_width": window.kernel_size[1],
        **{f"{name}_down": pair[0] for name, pair in pairs.items()},
        **{f"{name}_across": pair[1] for name, pair in pairs.items()},
        "pad_top": window.padding[0],
        "pad_left": window.padding[1],
        "image_stride": image.strides[0],
        "line_stride": image.strides[1],
        "pixel_stride": image.strides[2],
    }
    return {
        "window": call.structure("window", geometry, prefix),
        "zeros": node.zeros,
        **_matrix_fields(node),
        "input_group_stride": node.depth,
    }


def _matmul_fields(node: Matmul) -> dict[str, Field]:
    return {
        **_matrix_fields(node),
        "input_group_stride": node.input.strides[0],
        "row_stride": node.input.strides[1],
    }


def matmul_structure(
    call: Call, node: Matmul, prefix: str = "", unstored: Container[Value] = ()
) -> str:
    epilogue = node.epilogue
    fields: dict[str, Field] = {
        "input": None if node.input.value in unstored else node.input,
        "weights": node.weights,
        "bias": node.bias,
        "residual": epilogue.residual,
        "out": None if node.output in unstored else View.of(node.output),
        "depth": node.depth,
        "weights_group_stride": product(node.weights.shape[1:]),
        **(_convolution_fields(call, node, prefix) if node.window else _matmul_fields(node)),
        "low": c_number(epilogue.low, DType.float32),
        "high": c_number(epilogue.high, DType.float32),
        "finish": _finish(call, node, prefix),
    }
    return call.structure("matmul", fields, prefix)


def _matmul(call: Call, node: Matmul) -> list[Field]:
    structure, quantization = matmul_structure(call, node), node.quantization
    if not quantization:
        return [structure]
    workspace = View.of(quantization.workspace) if quantization.workspace else None
    return [structure, *filter(None, (quantization.scales, workspace))]


def _chain(call: Call, node: Chain) -> list[Field]:
    assert node.kernel
    unstored = {stage.output for stage in node.stages.values()} - {node.output}
    stages = {
        name: matmul_structure(call, it, f"{name}_", unstored) for name, it in node.stages.items()
    }
    return [call.structure("chain", {**stages, **node.kernel.fields})]


def _attention(call: Call, node: Attention) -> list[Field]:
    def strides(view: View | None) -> str | None:
        return f"{{{', '.join(map(call.text, view.strides[:3]))}}}" if view else None

    fields: dict[str, Field] = {
        "query": node.query,
        "keys": node.keys,
        "values": node.values,
        "mask": node.mask,
        "out": View.of(node.output),
        **dict(zip(("batches", "heads", "queries", "depth"), node.query.shape, strict=True)),
        "shared_heads": node.keys.shape[1],
        "key_count": node.key_count,
        "value_depth": node.output.shape[3],
        "query_strides": strides(node.query),
        "mask_strides": strides(node.mask),
        "scale": call.writer.expr(node.scale),
        "causal": int(node.is_causal),
    }
    return [call.structure("attention", fields)]


def _cached_attention(call: Call, node: CachedAttention) -> list[Field]:
    def heads(view: View) -> str:
        parts: list[Field] = [view, *view.shape, *view.strides[:2]]
        return f"{{{', '.join(map(call.text, parts))}}}"

    positions = f"(const int64_t *)launch->operands[{call.writer.operand(node.positions.value)}]"
    fields: dict[str, Field] = {
        "query": heads(node.query),
        "keys": heads(node.keys),
        "values": heads(node.values),
        "out": View.of(node.output),
        "key_cache": View.of(node.key_cache),
        "value_cache": View.of(node.value_cache),
        "is_half": int(node.key_cache.dtype == DType.float16),
        "context": node.value_cache.shape[1],
        "start": f"({positions})[{call.text(node.positions.offset)}]",
        "first_query": node.first_query,
        "window": node.window,
        "scale": c_number(node.scale, DType.float32),
    }
    return [call.structure("cached_attention", fields)]


def _rows(call: Call, node: Softmax | LayerNorm | QuantizeInput) -> list[Field]:
    fields: dict[str, Field] = {
        "input": node.input,
        "out": View.of(node.output),
        "rows": node.input.shape[-2],
        "columns": node.input.shape[-1],
        "row_stride": node.input.strides[-2],
    }
    if isinstance(node, LayerNorm):
        epsilon = c_number(node.epsilon, DType.float64)
        fields |= {"weight": node.weight, "bias": node.bias, "epsilon": epsilon}
    return [call.structure("rows", fields)]


_DESCRIPTIONS: dict[type[KernelCall], Callable[[Call, Any], list[Field]]] = {
    Matmul: _matmul,
    Chain: _chain,
    Attention: _attention,
    CachedAttention: _cached_attention,
    Softmax: _rows,
    LayerNorm: _rows,
    QuantizeInput: _rows,
}
"""The arguments that describe a node, the same for any kernel that runs it."""


def kernel_call(node: KernelCall, symbols: Sequence[Symbol], adjective: str) -> KernelSource:
    call, chosen = Call(symbols), node.kernel
    assert chosen
    arguments = [*_DESCRIPTIONS[type(node)](call, node), *chosen.arguments]
    if chosen.specialization:
        call.functions.append(f"{chosen.specialization.prototype};")
    text = ", ".join(map(call.text, arguments))
    return call.kernel(chosen.function, text, f"{adjective} {chosen.name}")


def routine_kernel(node: Routine, symbols: Sequence[Symbol]) -> KernelSource:
    entry = Writer(symbols)
    writer = Writer(symbols, entry.operands)

    def part(value: Value) -> str:
        if value.shape[0] == 1:
            return writer.pointer(value)
        return f"{writer.pointer(value)} + item * ({writer.index(product(value.shape[1:]))})"

    with writer.block("for (int64_t item = first; item < end; item++)"):
        arguments = [
            *map(writer.pointer, node.inputs[: node.shared]),
            *map(part, (*node.inputs[node.shared :], *node.results)),
            *map(writer.expr, node.numbers),
        ]
        writer.line(f"{node.function.name}({', '.join(arguments)});")
    count, cost = entry.index(node.iterations), entry.index(node.cost)
    lines = [
        *loop_functions(writer, "items", node.results, ["first", "end"]),
        f"{ENTRY} {{",
        SIZES,
        *entry.lines,
        f"tf_run_loop(launch, {NAME}_items, {count}, {cost});",
        "return 0;",
        "}",
    ]
    kind = node.function.name.removeprefix("tf_").replace("_", " ")
    return KernelSource(indented(lines), tuple(entry.operands), f"{kind} routine")
