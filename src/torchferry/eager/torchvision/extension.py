"""In place of torchvision's loader of its C++, which this build lacks.

The guards let a call go on to `torch.ops`, which refuses the operator by its name.
"""


def _load_library(lib_name: str) -> bool:
    return True


def _assert_has_ops() -> None:
    pass


def _has_ops() -> bool:
    return False


def _check_cuda_version() -> int:
    return -1
