"""The label after the plus sign says that this is torchferry's build."""

from ._upstream import VERSION

__version__ = VERSION
debug = False
git_version = "unknown"
cuda = hip = rocm = xpu = None
