"""What int8 and f16 gain and cost on trained models: python benchmarks/quantized.py"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import skimage.data
import torch
import transformers
from models import CASES, Case
from onnxruntime.quantization import quantize_dynamic
from tables import table

import torchferry
from torchferry.bench.compare import quietly
from torchferry.bench.peers import ONNX_RUNTIME, Run
from torchferry.bench.timing import median_seconds

Call = tuple[torch.Tensor, ...]
SECONDS, TURNS = 3, 10
PICTURES = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "retina")
SENTENCES = (
    "The ferry leaves at six, whatever the weather.",
    "How do I reset my password?",
    "Yes.",
    "Interest rates rose by half a point in March, and house prices fell for a third month.",
    "Simmer the lentils for twenty minutes, then stir in the spinach and a squeeze of lemon.",
    "She had never seen the sea, and so she did not know that it could be grey.",
    "TypeError: 'NoneType' object is not subscriptable",
    "The mitochondria supply most of a cell's energy, in the form of ATP.",
)


def pictures() -> Iterator[Call]:
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    for name in PICTURES:
        yield (processor(getattr(skimage.data, name)(), return_tensors="pt").pixel_values,)


def sentences() -> Iterator[Call]:
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    for sentence in SENTENCES:
        tokens = tokenizer(sentence, return_tensors="pt")
        yield tokens.input_ids, tokens.attention_mask


def least_cosine(lib: torchferry.Library, model: torch.nn.Module, calls: Iterable[Call]) -> float:
    """Of the logits, or of the mean of the tokens' vectors."""
    with torch.no_grad():
        pairs = [[run(*call)[0].flatten(0, -2).mean(0) for run in (lib, model)] for call in calls]
    return min(float(torch.cosine_similarity(*pair, dim=0)) for pair in pairs)


def onnx_runtime_int8(case: Case, folder: Path) -> Callable[[int], Run]:
    with quietly():
        ONNX_RUNTIME.convert(case.model, case.args, folder / "exact.onnx")
        # The exporter's notes of shapes contradict the quantizer's own inference.
        exact = onnx.load(folder / "exact.onnx")
        del exact.graph.value_info[:]
        quantize_dynamic(exact, folder / "int8.onnx", op_types_to_quantize=["MatMul"])
    return partial(ONNX_RUNTIME.load, folder / "int8.onnx")


def measured_rows() -> Iterator[list[str]]:
    for name, calls in (("MiniLM", list(sentences())), ("ResNet-50", list(pictures()))):
        case, rows, loaders = CASES[name](), [], []
        for quantize in (None, "f16", "int8"):
            lib = torchferry.compile(
                case.model, case.args, dynamic_shapes=case.dynamic_shapes, quantize=quantize
            )
            megabytes, cosine = (
                lib.signature["weights"]["bytes"] / 1e6,
                least_cosine(lib, case.model, calls),
            )
            rows.append([name, quantize or "float32", f"{megabytes:.1f}", f"{cosine:.4f}"])
            loaders.append(lambda n, lib=lib: partial(lib.session(n).run_flat, "forward"))
        with tempfile.TemporaryDirectory() as folder:
            if name == "MiniLM":
                rows.append([name, "ONNX Runtime's dynamic int8", "", ""])
                loaders.append(onnx_runtime_int8(case, Path(folder)))
            inputs = list(map(np.asarray, case.args))
            for threads in (1, 2):
                runs = [partial(load(threads), inputs) for load in loaders]
                for row, seconds in zip(rows, median_seconds(runs, SECONDS, TURNS), strict=True):
                    row.append(f"{seconds * 1e3:.1f}")
        yield from rows


def main() -> None:
    transformers.logging.disable_progress_bar()
    heading = ["Model", "Weights", "MB", "Least cosine", "ms, 1 thread", "ms, 2 threads"]
    print(f"## Quantized\n\n{table(heading, measured_rows())}")


if __name__ == "__main__":
    main()
