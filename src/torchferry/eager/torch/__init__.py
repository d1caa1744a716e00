"""PyTorch's eager interface, over NumPy and torchferry's kernels."""

from . import _operators, autograd  # noqa: F401
from ._core import Size, Tensor, dtypes, placement  # noqa: F401
from ._core.dtypes import (  # noqa: F401
    can_cast,
    dtype,
    finfo,
    get_default_dtype,
    iinfo,
    promote_types,
    set_default_dtype,
)
from ._core.placement import (  # noqa: F401
    channels_last,
    channels_last_3d,
    contiguous_format,
    device,
    layout,
    memory_format,
    preserve_format,
)
from ._core.table import NAMESPACES
from .autograd.grad_mode import (  # noqa: F401
    enable_grad,
    inference_mode,
    is_anomaly_enabled,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)

globals().update(NAMESPACES["torch"] | dtypes.NAMED | placement.LAYOUTS)
