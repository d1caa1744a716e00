"""C for attention over a cache: it fills in the structure of decoding.h."""

from collections.abc import Sequence

from torchferry.codegen.kernel import Kernel
from torchferry.codegen.literals import c_number
from torchferry.codegen.tuned import Call, Field
from torchferry.ir.dtype import DType
from torchferry.ir.index import Symbol
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.value import View


def cached_attention_kernel(node: CachedAttention, symbols: Sequence[Symbol]) -> Kernel:
    call = Call(symbols)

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
    arguments = f"{call.structure('cached_attention', fields)}, &TF_OF_ISA(tf_decoding)"
    return call.kernel("cached_attention", arguments, "tuned attention over a cache")
