"""16-bit floats, for weights and KV caches. Arithmetic stays in float32."""

from torchferry.ir.dtype import DType
from torchferry.quant.format import LEAST_COUNT, Limits, WeightFormat
from torchferry.quant.half import rounding

F16 = WeightFormat(
    name="f16",
    llm_name="f16",
    bytes_per_weight=2,
    limits=Limits(output=0.02, part=0.2, layers=(0.005, 0.001), usual=0.0003, slack=1e-4),
    pack=rounding.pack,
    dequantize=rounding.dequantize,
    takes=lambda layer: layer.size >= LEAST_COUNT,
    rewrite=rounding.round_to_float16,
    narrow_types=(DType.float16,),
)
