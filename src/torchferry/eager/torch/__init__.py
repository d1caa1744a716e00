"""PyTorch's eager interface, over NumPy and torchferry's kernels. This is torchferry's build."""
# ruff: noqa: F401

from math import e, inf, nan, pi

from . import _C, _VF, _missing, _operators, _stand_ins, _tensor, autograd, storage
from ._core import Size, Tensor
from ._core import dtypes as _dtypes
from ._core import placement as _placement
from ._core.dtypes import (
    can_cast,
    dtype,
    finfo,
    get_default_dtype,
    iinfo,
    promote_types,
    set_default_dtype,
)
from ._core.placement import (
    channels_last,
    channels_last_3d,
    contiguous_format,
    device,
    layout,
    memory_format,
    preserve_format,
)
from ._core.table import NAMESPACES as _NAMESPACES
from ._generator import Generator, default_generator
from ._native import get_num_threads, set_num_threads
from ._settings import (
    OutOfMemoryError,
    _assert,
    _check,
    _check_index,
    _check_not_implemented,
    _check_type,
    _check_value,
    _check_with,
    _has_compatible_shallow_copy_type,
    _is_functional_tensor,
    are_deterministic_algorithms_enabled,
    get_default_device,
    get_deterministic_debug_mode,
    get_float32_matmul_precision,
    get_num_interop_threads,
    is_deterministic_algorithms_warn_only_enabled,
    is_tensor,
    set_default_device,
    set_deterministic_debug_mode,
    set_float32_matmul_precision,
    set_flush_denormal,
    set_num_interop_threads,
    typename,
    use_deterministic_algorithms,
)
from .amp import (
    GradScaler,
    autocast,
    get_autocast_dtype,
    is_autocast_cpu_enabled,
    is_autocast_enabled,
)
from .autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_anomaly_enabled,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from .random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from .storage import TypedStorage, UntypedStorage, is_storage
from .torch_version import __version__

newaxis = None
legacy_contiguous_format = contiguous_format
compile, _disable_dynamo = _stand_ins.compile, _stand_ins.unchanged
# No size is ever symbolic. These come before the operators, which take the built-ins' names.
sym_int, sym_float, sym_max, sym_min = int, float, max, min

globals().update(_NAMESPACES["torch"] | _dtypes.NAMED | _placement.LAYOUTS)
globals().update({cls.__name__: cls for cls in storage.CLASSES.values()})
_missing.complete_tensor(Tensor)

_LAZY = {
    **dict.fromkeys(("load", "save"), "torch.serialization"),
    **dict.fromkeys(("pca_lowrank", "svd_lowrank"), "torch._lowrank"),
    **dict.fromkeys(
        (
            "_native_multi_head_attention",
            "_nested_tensor_from_mask",
            "_nested_tensor_from_mask_left_aligned",
            "_transformer_encoder_layer_fwd",
        ),
        "torch._fast_path",
    ),
    **{
        f"_sobol_engine_{name}": "torch._sobol"
        for name in ("draw", "ff_", "initialize_state_", "scramble_")
    },
    "vmap": "torch.func",
    "chain_matmul": "torch.functional",
    "set_printoptions": "torch._tensor_str",
}
__getattr__ = _missing.fallback(__name__, _LAZY)
__all__ = [
    name
    for name, value in (globals() | _LAZY).items()
    if not name.startswith("_") and not isinstance(value, type(_missing))
]
