from torch.testing._comparison import assert_allclose, assert_close
from torch.testing._creation import make_tensor

from .._missing import fallback

__all__ = ["assert_allclose", "assert_close", "make_tensor"]
__getattr__ = fallback(__name__)
