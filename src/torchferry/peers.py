"""Other runtimes, to be timed beside ours. None is a dependency.

This file imports nothing of torchferry's, so that it also runs in a peer's own environment.
"""

import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

Run = Callable[[Sequence[Any]], Sequence[Any]]
"""NumPy arrays in and out."""


@dataclass(frozen=True)
class Peer:
    name: str
    distribution: str
    modules: tuple[str, ...]
    """What converting and running need."""
    file: str
    convert: Callable[[Any, tuple[Any, ...], Path], None]
    """Writes a module, for tensors of the shapes given, to a path."""
    load: Callable[[Path, int], Run]
    """Takes the path and a number of threads."""

    @property
    def is_installed(self) -> bool:
        return all(map(importlib.util.find_spec, self.modules))

    @property
    def title(self) -> str:
        return f"{self.name} {metadata.version(self.distribution)}"


def _to_onnx(module: Any, args: tuple[Any, ...], path: Path) -> None:
    import_module("torch").onnx.export(module, args, path, verbose=False)


def _onnx_runtime(path: Path, threads: int) -> Run:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [slot.name for slot in session.get_inputs()]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def _to_openvino(module: Any, args: tuple[Any, ...], path: Path) -> None:
    openvino = import_module("openvino")
    _to_onnx(module, args, path.with_suffix(".onnx"))
    model = openvino.Core().read_model(path.with_suffix(".onnx"))
    openvino.save_model(model, path, compress_to_fp16=False)


def _openvino(path: Path, threads: int) -> Run:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # else it may take fewer threads than the others get
    }
    model = import_module("openvino").Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()
    return lambda inputs: list(request.infer(list(inputs), share_inputs=True).values())


def _to_litert(module: Any, args: tuple[Any, ...], path: Path) -> None:
    import_module("litert_torch").convert(module, args).export(str(path))


def _litert(path: Path, threads: int) -> Run:
    interpreter = import_module("ai_edge_litert.interpreter").Interpreter
    runner = interpreter(str(path), num_threads=threads).get_signature_runner()
    types = {name: slot["dtype"] for name, slot in runner.get_input_details().items()}

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        named = {f"args_{number}": x for number, x in enumerate(inputs)}
        outputs = runner(**{name: x.astype(types[name], copy=False) for name, x in named.items()})
        return [outputs[f"output_{number}"] for number in range(len(outputs))]

    return run


def _to_executorch(module: Any, args: tuple[Any, ...], path: Path) -> None:
    xnnpack = import_module("executorch.backends.xnnpack.partition.xnnpack_partitioner")
    program = import_module("torch").export.export(module, args)
    lower = import_module("executorch.exir").to_edge_transform_and_lower
    lowered = lower(program, partitioner=[xnnpack.XnnpackPartitioner()])
    path.write_bytes(lowered.to_executorch().buffer)


def _executorch(path: Path, threads: int) -> Run:
    torch = import_module("torch")
    runtime = import_module("executorch.extension.pybindings.portable_lib")
    runtime._unsafe_reset_threadpool(threads)
    torch.set_num_threads(threads)
    module = runtime._load_for_executorch(str(path))
    return lambda inputs: [y.numpy() for y in module.forward(list(map(torch.from_numpy, inputs)))]


ONNX_RUNTIME = Peer(
    "ONNX Runtime",
    "onnxruntime",
    ("onnxruntime", "onnxscript"),
    "model.onnx",
    _to_onnx,
    _onnx_runtime,
)
PEERS = (
    ONNX_RUNTIME,
    Peer("OpenVINO", "openvino", ("openvino", "onnxscript"), "vino.xml", _to_openvino, _openvino),
    Peer("LiteRT", "ai-edge-litert", ("litert_torch",), "model.tflite", _to_litert, _litert),
    Peer("ExecuTorch", "executorch", ("executorch",), "model.pte", _to_executorch, _executorch),
)
