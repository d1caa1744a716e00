"""C for the nodes that call the kernel library: each fills in a structure of kernels.h."""

from collections.abc import Container, Mapping, Sequence

from torchferry.codegen.expressions import Writer
from torchferry.codegen.kernel import ENTRY, NAME, SIZES, TUNED, Kernel, loop_functions
from torchferry.codegen.literals import c_number
from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Symbol, product
from torchferry.ir.nodes import Attention, Chain, LayerNorm, Product, QuantizeInput, Softmax
from torchferry.ir.value import Value, View
from torchferry.kernels import depthwise, winograd
from torchferry.kernels.microkernels import indented
from torchferry.quant import kernels_of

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

    def kernel(self, function: str, argument: str, kind: str) -> Kernel:
        call = f"tf_run_{function}(launch, {argument});"
        lines = [*self.functions, f"{ENTRY} {{", SIZES, *self.writer.lines, call, "return 0;", "}"]
        return Kernel(indented([TUNED, *lines]), tuple(self.writer.operands), kind)


def _finish(call: Call, node: Product, prefix: str) -> str | None:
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


def _matrix_fields(node: Product) -> dict[str, Field]:
    return dict(zip(("groups", "rows", "columns"), node.matrices, strict=True))


def _convolution_fields(call: Call, node: Product, prefix: str) -> dict[str, Field]:
    window, image = node.window, node.input
    assert window
    pairs = {"taps": window.taps, "step": window.step, "dilation": window.dilation}
    geometry: dict[str, Field] = {
        "height": image.shape[1],
        "width": image.shape[2],
        "out_height": node.shape[1],
        "out_width": node.shape[2],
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


def _matmul_fields(node: Product) -> dict[str, Field]:
    return {
        **_matrix_fields(node),
        "input_group_stride": node.input.strides[0],
        "row_stride": node.input.strides[1],
    }


def product_structure(
    call: Call, node: Product, prefix: str = "", unstored: Container[Value] = ()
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
    return call.structure("product", fields, prefix)


def _declared(call: Call, slide: depthwise.Slide) -> str:
    call.functions.append(f"void {slide.function}(const tf_slide *line);")
    return slide.function


def product_kernel(node: Product, symbols: Sequence[Symbol], is_reference: bool = False) -> Kernel:
    call = Call(symbols)
    argument = product_structure(call, node)
    if not is_reference and (slide := depthwise.slide_for(node)):
        arguments = f"{argument}, {_declared(call, slide)}"
        return call.kernel("sliding", arguments, "tuned depthwise convolution")
    if node.is_depthwise:
        return call.kernel("depthwise", argument, "tuned depthwise convolution")
    if node.is_winograd:
        arguments = f"{argument}, &TF_OF_ISA(tf_transforms), {winograd.block_tiles(node)}"
        return call.kernel("winograd", arguments, "tuned Winograd convolution")
    kind = "convolution" if node.window else "matmul"
    if quantization := node.quantization:
        kernels, workspace = kernels_of(quantization.format), quantization.workspace
        views = filter(None, (quantization.scales, workspace and View.of(workspace)))
        fields: list[Field] = [argument, *views, *kernels.constants.values()]
        arguments = ", ".join(map(call.text, fields))
        return call.kernel(kernels.product, arguments, f"tuned {kernels.label} {kind}")
    return call.kernel("product", argument, f"tuned {kind}")


def chain_kernel(node: Chain, symbols: Sequence[Symbol]) -> Kernel:
    call, slide = Call(symbols), depthwise.slide_for(node.depthwise)
    assert slide
    unstored = {stage.output for stage in node.stages.values()} - {node.output}
    fields: dict[str, Field] = {
        **{
            name: product_structure(call, it, f"{name}_", unstored)
            for name, it in node.stages.items()
        },
        "slide": _declared(call, slide),
        "stripe_lines": depthwise.stripe_lines(node.depthwise),
    }
    kind = f"tuned {'-'.join(node.stages)} chain"
    return call.kernel("chain", call.structure("chain", fields), kind)


def attention_kernel(node: Attention, symbols: Sequence[Symbol]) -> Kernel:
    call = Call(symbols)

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
    return call.kernel("attention", call.structure("attention", fields), "tuned attention")


def _rows_fields(node: Softmax | LayerNorm | QuantizeInput) -> dict[str, Field]:
    return {
        "input": node.input,
        "out": View.of(node.output),
        "rows": node.input.shape[-2],
        "columns": node.input.shape[-1],
        "row_stride": node.input.strides[-2],
    }


def quantize_kernel(node: QuantizeInput, symbols: Sequence[Symbol]) -> Kernel:
    call, kernels = Call(symbols), kernels_of(node.format)
    assert kernels.input and kernels.input.function
    fields = call.structure("rows", _rows_fields(node)), *kernels.constants.values()
    return call.kernel(kernels.input.function, ", ".join(map(str, fields)), "tuned quantizing")


def rows_kernel(node: Softmax | LayerNorm, symbols: Sequence[Symbol]) -> Kernel:
    call, fields = Call(symbols), _rows_fields(node)
    if isinstance(node, Softmax):
        return call.kernel("softmax", call.structure("rows", fields), "tuned softmax")
    epsilon = c_number(node.epsilon, DType.float64)
    fields |= {"weight": node.weight, "bias": node.bias, "epsilon": epsilon}
    return call.kernel("layer_norm", call.structure("rows", fields), "tuned layer norm")
