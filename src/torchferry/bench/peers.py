"""Other runtimes, to be timed beside ours. None is a dependency.

This file imports nothing of torchferry's, so that it also runs in a peer's own environment.
"""

import contextlib
import importlib.util
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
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
    convert: Callable[..., None]
    """Takes a module, example tensors, the path to write and, optionally, `dynamic_shapes`."""
    load: Callable[[Path, int], Run]
    """Takes the path and a number of threads. It may leave a cache beside the file."""
    imports: tuple[str, ...] = ()
    """The modules that `load` imports, in order."""

    @property
    def is_installed(self) -> bool:
        return all(map(importlib.util.find_spec, self.modules))

    @property
    def title(self) -> str:
        return f"{self.name} {metadata.version(self.distribution)}"


def _to_onnx(module: Any, args: tuple[Any, ...], path: Path, dynamic_shapes: Any = None) -> None:
    export = import_module("torch").onnx.export
    export(module, args, path, dynamic_shapes=dynamic_shapes, verbose=False)


def _onnx_runtime(path: Path, threads: int) -> Run:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    optimized = path.with_suffix(".optimized")
    if optimized.exists():
        path = optimized
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    else:
        options.optimized_model_filepath = str(optimized)
        options.log_severity_level = 3  # else it warns that the file suits only this machine
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", f"{optimized.name}.data"
        )
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [slot.name for slot in session.get_inputs()]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def _to_openvino(
    module: Any, args: tuple[Any, ...], path: Path, dynamic_shapes: Any = None
) -> None:
    openvino = import_module("openvino")
    with tempfile.TemporaryDirectory() as folder:
        _to_onnx(module, args, Path(folder, "model.onnx"), dynamic_shapes)
        model = openvino.Core().read_model(Path(folder, "model.onnx"))
        openvino.save_model(model, path, compress_to_fp16=False)


def _openvino(path: Path, threads: int) -> Run:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # else it takes bfloat16 where the processor has it
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # else it may take fewer threads than the others get
        "CACHE_DIR": str(path.with_suffix(".cache")),
    }
    model = import_module("openvino").Core().compile_model(path, "CPU", settings)
    infer = partial(model.create_infer_request().infer, share_inputs=True, share_outputs=True)
    return lambda inputs: list(infer(list(inputs)).values())


def _to_litert(module: Any, args: tuple[Any, ...], path: Path, dynamic_shapes: Any = None) -> None:
    convert = import_module("litert_torch").convert
    convert(module, args, dynamic_shapes=dynamic_shapes).export(str(path))


@contextlib.contextmanager
def _without_native_log() -> Iterator[None]:
    """LiteRT writes a screenful as it loads, and has no setting against that."""
    with open(os.dup(2), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)


@_without_native_log()
def _litert(path: Path, threads: int) -> Run:
    """Unlike `Interpreter`, `CompiledModel` can keep XNNPACK's packed weights in a file."""
    runtime, folder = import_module("ai_edge_litert.compiled_model"), str(path.parent)
    # Sent to a folder that has no plugins, it spends no time on those for other processors.
    environment = runtime.Environment.create(
        compiler_plugin_path=folder, dispatch_library_path=folder
    )
    cpu = runtime.CpuOptions(threads, xnnpack_weight_cache_path=str(path.with_suffix(".cache")))
    model = runtime.CompiledModel.from_file(
        str(path), environment=environment, options=runtime.Options(cpu_options=cpu)
    )
    ((signature, slots),) = model.get_signature_list().items()
    sources = {
        name: model.create_input_buffer_by_name(signature, name)
        for name in map("args_{}".format, range(len(slots["inputs"])))
    }
    results = {
        name: model.create_output_buffer_by_name(signature, name)
        for name in map("output_{}".format, range(len(slots["outputs"])))
    }

    def read(buffer: Any) -> Any:
        kind = buffer.get_tensor_details()
        return buffer.read(math.prod(kind["shape"]), kind["dtype"]).reshape(kind["shape"])

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        for buffer, x in zip(sources.values(), inputs, strict=True):
            buffer.write(x.astype(buffer.get_tensor_details()["dtype"], copy=False))
        model.run_by_name(signature, sources, results)
        return list(map(read, results.values()))

    return run


def _to_executorch(
    module: Any, args: tuple[Any, ...], path: Path, dynamic_shapes: Any = None
) -> None:
    xnnpack = import_module("executorch.backends.xnnpack")
    advised = import_module("executorch.backends.xnnpack.utils.configs")
    fold_constants = import_module("executorch.exir.passes.constant_prop_pass").constant_prop_pass
    program = import_module("torch").export.export(module, args, dynamic_shapes=dynamic_shapes)
    lowered = import_module("executorch.exir").to_edge_transform_and_lower(
        fold_constants(program),
        transform_passes=advised.get_transform_passes(),
        partitioner=[xnnpack.XnnpackPartitioner()],
        compile_config=advised.get_xnnpack_edge_compile_config(),
    )
    path.write_bytes(lowered.to_executorch().buffer)


def _executorch(path: Path, threads: int) -> Run:
    torch, runtime = map(import_module, EXECUTORCH.imports)
    runtime._unsafe_reset_threadpool(threads)
    torch.set_num_threads(1)  # a second pool would spin against XNNPACK's
    module = runtime._load_for_executorch(str(path))
    return lambda inputs: [y.numpy() for y in module.forward(list(map(torch.from_numpy, inputs)))]


ONNX_RUNTIME = Peer(
    "ONNX Runtime",
    "onnxruntime",
    ("onnxruntime", "onnxscript"),
    "model.onnx",
    _to_onnx,
    _onnx_runtime,
    ("onnxruntime",),
)
OPENVINO = Peer(
    "OpenVINO",
    "openvino",
    ("openvino", "onnxscript"),
    "vino.xml",
    _to_openvino,
    _openvino,
    ("openvino",),
)
LITERT = Peer(
    "LiteRT",
    "ai-edge-litert",
    ("litert_torch",),
    "model.tflite",
    _to_litert,
    _litert,
    ("ai_edge_litert.compiled_model",),
)
EXECUTORCH = Peer(
    "ExecuTorch",
    "executorch",
    ("executorch",),
    "model.pte",
    _to_executorch,
    _executorch,
    # The public wrapper of this module takes seconds to import the converter too.
    ("torch", "executorch.extension.pybindings._portable_lib"),
)
PEERS = (ONNX_RUNTIME, OPENVINO, LITERT, EXECUTORCH)
