"""Modules too small for a file: absent devices and compilers, and what PyTorch's files import.

Any other name in one of them refuses.
"""

from __future__ import annotations

import enum
import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple

from . import _settings, amp
from ._settings import OutOfMemoryError


def _always(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


_no, _nothing = _always(False), _always(None)


def unchanged(function: Any = None, *args: object, **options: object) -> Any:
    """A decorator, with or without options, that only a compiler would heed."""
    return unchanged if function is None else function


def compile(model: Any = None, **options: object) -> Any:
    if model is None:
        return compile
    if isinstance(model, importlib.import_module("torch.nn").Module):
        return importlib.import_module("torch._compiled").OptimizedModule(model)
    return model


class record_function(ContextDecorator):
    """A label for the profiler. None is ever running."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args = name, args

    def __enter__(self) -> record_function:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class SDPBackend(enum.Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(backends: object, set_priority: bool = False) -> Iterator[dict[str, object]]:
    """All attention kernels compute the same function, and ours stands for each."""
    if not isinstance(backends, (list, SDPBackend)):
        raise AssertionError("Backend must be an instance of SDPBackend or a list of them")
    yield {}


class _UnpackedDualTensor(NamedTuple):
    primal: Any
    tangent: None


def _unpack_dual(tensor: Any, *, level: int | None = None) -> _UnpackedDualTensor:
    return _UnpackedDualTensor(tensor, None)


def _absent_type(name: str) -> dict[str, type]:
    """For `isinstance`, which is then false without a look-up through `__getattr__`."""
    return {name: type(name, (), {})}


_UNAVAILABLE = {"is_available": _no, "is_built": _no}
# As in a PyTorch without the device, seeding it and emptying its cache have nothing to act on.
_ABSENT_DEVICE = {
    "is_available": _no,
    "is_initialized": _no,
    "_is_in_bad_fork": _no,
    "device_count": _always(0),
    "get_rng_state_all": list,
    **dict.fromkeys(("manual_seed", "manual_seed_all", "seed_all", "empty_cache"), _nothing),
}
_COMPILER = {
    **dict.fromkeys(("is_compiling", "is_dynamo_compiling", "is_exporting"), _no),
    **dict.fromkeys(("allow_in_graph", "assume_constant_result", "disable"), unchanged),
    **dict.fromkeys(("graph_break", "reset"), _nothing),
}

MODULES: dict[str, dict[str, Any]] = {
    "torch.accelerator": {**_ABSENT_DEVICE, "current_accelerator": _nothing},
    "torch.cpu": {
        "is_available": _always(True),
        "device_count": _always(1),
        "current_device": _always("cpu"),
        "synchronize": _nothing,
    },
    "torch.cuda": {**_ABSENT_DEVICE, "OutOfMemoryError": OutOfMemoryError},
    "torch.cuda.amp": {
        "autocast": lambda enabled=True, dtype=None: amp.autocast("cuda", dtype, enabled),
        "custom_fwd": functools.partial(amp.custom_fwd, device_type="cuda"),
        "custom_bwd": functools.partial(amp.custom_bwd, device_type="cuda"),
        "GradScaler": functools.partial(amp.GradScaler, "cuda"),
    },
    "torch.mps": _ABSENT_DEVICE,
    "torch.mtia": _ABSENT_DEVICE,
    "torch.xpu": _ABSENT_DEVICE,
    "torch.distributed": {"is_available": _no, "is_initialized": _no},
    # Pyro runs its chains in turn when no second process can be had.
    "torch.multiprocessing": {
        "cpu_count": _always(1),
        "get_all_start_methods": list,
        "set_sharing_strategy": _nothing,  # no tensor is ever sent to another process
    },
    "torch.backends": {},
    "torch.backends.cpu": {"get_cpu_capability": _always("DEFAULT")},
    "torch.backends.cuda": {"is_built": _no, "matmul": SimpleNamespace(allow_tf32=False)},
    "torch.backends.cudnn": {
        "is_available": _no,
        "is_acceptable": _no,
        "version": _nothing,
        "flags": _always(nullcontext()),
        **dict.fromkeys(("enabled", "allow_tf32"), True),
        **dict.fromkeys(("benchmark", "deterministic"), False),
    },
    "torch.backends.mha": {
        "get_fastpath_enabled": _settings.get_fastpath_enabled,
        "set_fastpath_enabled": _settings.set_fastpath_enabled,
    },
    "torch.backends.mkl": _UNAVAILABLE,
    "torch.backends.mkldnn": {**_UNAVAILABLE, "enabled": False},
    "torch.backends.mps": _UNAVAILABLE,
    "torch.backends.nnpack": _UNAVAILABLE,
    "torch.backends.openmp": _UNAVAILABLE,
    "torch.backends.opt_einsum": {**_UNAVAILABLE, "enabled": False, "strategy": None},
    "torch.compiler": {**_COMPILER, "compile": compile},
    "torch._dynamo": _COMPILER,
    "torch._dynamo.utils": {"is_compile_supported": _no},
    "torch.fx": {"wrap": unchanged},
    "torch.onnx": {"is_in_onnx_export": _no},
    "torch.profiler": {"record_function": record_function},
    "torch.autograd.profiler": {"record_function": record_function},
    "torch.autograd.forward_ad": {"unpack_dual": _unpack_dual},
    "torch.ao": {},
    "torch.ao.quantization": {},
    "torch.masked.maskedtensor": {},
    "torch.masked.maskedtensor.core": {"is_masked_tensor": _no},
    "torch.masked.maskedtensor.creation": {},
    "torch.nn.attention": {"SDPBackend": SDPBackend, "sdpa_kernel": sdpa_kernel},
    "torch.utils.backend_registration": {"_privateuse1_backend_name": "privateuseone"},
    "torch.utils.data.graph_settings": {},
    "torch.utils.data.datapipes": {},
    "torch.utils.data.datapipes.datapipe": {},
    "torch.utils._python_dispatch": {
        "is_traceable_wrapper_subclass": _no,
        "_disable_current_modes": nullcontext,
        "_get_current_dispatch_mode_stack": list,
    },
    "torch._C._functorch": {"is_functorch_wrapped_tensor": _no},
    "torch._custom_class_base": _absent_type("CustomClassBase"),
    "torch._library": {},
    "torch._library.opaque_object": dict.fromkeys(
        (
            "is_custom_class",
            "is_opaque_reference_type",
            "is_opaque_symbolic_type",
            "is_opaque_type",
        ),
        _no,
    ),
    "torch._opaque_base": _absent_type("OpaqueBase"),
    "torch._prims_common": {
        "DeviceLikeType": Any,
        "corresponding_real_dtype": lambda dtype: dtype.to_real(),
    },
    "torch._subclasses": {},
    "torch._subclasses.fake_tensor": {**_absent_type("FakeTensor"), "is_fake_tensor": _no},
    "torch._torch_docs": {
        "reproducibility_notes": {
            f"{kind}_reproducibility_note": "" for kind in ("forward", "backward", "cudnn")
        },
        "sparse_support_notes": {"sparse_beta_warning": ""},
        "tf32_notes": {"tf32_note": ""},
        "factory_common_args": dict.fromkeys(("device", "dtype", "layout", "requires_grad"), ""),
        "merge_dicts": lambda *dicts: {key: each[key] for each in dicts for key in each},
        "parse_kwargs": lambda text: dict.fromkeys(text.split(), ""),
    },
    "torch._vmap_internals": {},
}
