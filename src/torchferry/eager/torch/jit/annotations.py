from .._jit_internal import BroadcastingList1, BroadcastingList2, BroadcastingList3
from .._missing import fallback

__all__ = ["BroadcastingList1", "BroadcastingList2", "BroadcastingList3"]
__getattr__ = fallback(__name__)
