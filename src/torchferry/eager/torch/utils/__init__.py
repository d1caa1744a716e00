from typing import Any

from torch.utils import _pytree

from .._core import Size
from .._missing import fallback

__getattr__ = fallback(__name__)


def _size_from(sizes: Any, _context: None) -> Size:
    return Size(sizes)


# PyTorch's tracer does this as it is imported, and Pyro's provenance tracking has come to need it.
_pytree.register_pytree_node(Size, lambda size: (list(size), None), _size_from)
