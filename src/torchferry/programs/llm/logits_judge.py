"""A quantized language model is judged on its logits."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from torchferry.aten import AtenMethod
from torchferry.check.quant_error import QuantError
from torchferry.check.quantization.judging import Judge, Outputs
from torchferry.check.tolerance import Sample
from torchferry.ir.value import Array
from torchferry.quant import llm_formats


def _centred(rows: Iterable[Array]) -> Array:
    stacked = np.stack(list(rows))
    return np.asarray(stacked - stacked.mean(1, keepdims=True))


class LogitsJudge(Judge):
    def __init__(
        self, methods: Mapping[str, AtenMethod], samples: Sequence[Sample], quantize: str
    ) -> None:
        super().__init__(methods, samples, quantize)
        self.format = llm_formats()[quantize].name

    def losses(self, samples: Sequence[Sample], outputs: Outputs) -> list[QuantError]:
        """One for all calls. Logits are taken less their mean, which no probability depends on."""
        (name,) = samples[0].outputs
        expected = _centred(one.outputs[name] for one in samples)
        got = _centred(logits for (logits,) in outputs)
        return [self._measured(samples[0].method, name, got, expected)]
