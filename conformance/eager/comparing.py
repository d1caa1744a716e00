"""Says how our facts differ from PyTorch's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformance.eager.facts import Raised, TensorFacts

Tolerances = Mapping[str, tuple[float, float]]
TOLERANCES: Tolerances = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex32": (1e-3, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}
"""Relative and absolute, as in `torch.testing.assert_close`."""
ROUNDING_FACTOR = 4


def _rounding(expected: NDArray[Any], exact: NDArray[Any]) -> NDArray[Any]:
    """For each element, PyTorch's worst error among the elements that are not far larger."""
    error = np.nan_to_num(abs(expected - exact), nan=0, posinf=0).ravel()
    size = np.nan_to_num(abs(exact), nan=0, posinf=0).ravel()
    order = np.argsort(size)
    typical = np.median(size[size > 0]) if size.any() else 0
    last = np.searchsorted(size[order], 10 * np.maximum(size, typical), "right") - 1
    worst: NDArray[Any] = np.maximum.accumulate(error[order])[last]
    return worst.reshape(exact.shape)


def _values(ours: Any, expected: Any, exact: Any, tolerance: tuple[float, float]) -> str | None:
    if np.array_equal(ours, expected):
        return None
    if expected.dtype.kind in "fc":
        wide = np.result_type(expected, np.float64)
        ours, expected, (rtol, atol) = ours.astype(wide), expected.astype(wide), tolerance
        with np.errstate(all="ignore"):
            is_close = np.isclose(ours, expected, rtol, atol, equal_nan=True)
            if not is_close.all() and exact is not None and exact.shape == expected.shape:
                slack = ROUNDING_FACTOR * _rounding(expected, exact)
                is_close |= np.isclose(ours, exact, rtol, atol + slack, equal_nan=True)
                # Where PyTorch overflows on the way, infinity is as good as NaN.
                is_close |= np.isfinite(exact) & ~np.isfinite(expected) & ~np.isfinite(ours)
    else:
        is_close = ours == expected
    if is_close.all():
        return None
    at = tuple(int(n) for n in np.argwhere(~is_close)[0])
    count = f"{np.count_nonzero(~is_close)} of {ours.size} differ"
    return f"{count}: at {list(at)}, {ours[at]:.9g} for {expected[at]:.9g}"


def _tensor(ours: TensorFacts, expected: TensorFacts, exact: Any, more: Tolerances) -> str | None:
    for fact in ("dtype", "shape", "requires_grad", "aliases"):
        if getattr(ours, fact) != getattr(expected, fact):
            return f"{fact} {getattr(ours, fact)} for {getattr(expected, fact)}"
    if expected.is_contiguous and not ours.is_contiguous:
        return "not contiguous"
    if expected.values is None or ours.values is None:
        return None
    if ours.values.dtype != expected.values.dtype:
        return f"holds {ours.values.dtype} for {expected.values.dtype}"
    usual, granted = (table.get(expected.dtype, (0.0, 0.0)) for table in (TOLERANCES, more))
    tolerance = max(usual[0], granted[0]), max(usual[1], granted[1])
    precise = exact.values if isinstance(exact, TensorFacts) else None
    return _values(ours.values, expected.values, precise, tolerance)


def _brief(item: object) -> str:
    return "a tensor" if isinstance(item, TensorFacts) else f"{item!r:.200}"


def _parts(item: Any) -> dict[Any, Any]:
    if isinstance(item, list | tuple):
        return dict(enumerate(item))
    return item if isinstance(item, dict) else {}


def difference(
    ours: Any, expected: Any, exact: Any = None, more: Tolerances = TOLERANCES
) -> str | None:
    """The first one found. `exact` holds the facts in double precision."""
    if isinstance(expected, Raised):
        if not isinstance(ours, Raised):
            return f"returned, where PyTorch raises {expected}"
        return None if expected.types[0] in ours.types else f"raised {ours}, for {expected}"
    if isinstance(ours, Raised):
        return f"raised {ours}"
    if type(ours) is not type(expected):
        return f"{type(ours).__name__} for {type(expected).__name__}"
    if isinstance(expected, TensorFacts):
        return _tensor(ours, expected, exact, more)
    if isinstance(expected, dict | list | tuple):
        mine, theirs, precise = _parts(ours), _parts(expected), _parts(exact)
        if list(mine) != list(theirs):
            return f"parts {list(mine)} for {list(theirs)}"
        for key, part in theirs.items():
            if found := difference(mine[key], part, precise.get(key), more):
                return f"[{key}] {found}"
        return None
    if isinstance(expected, np.ndarray | np.generic | float | complex):
        # A Python number mostly comes from a tensor of single precision.
        dtype = str(getattr(expected, "dtype", "float32"))
        a, b = np.asarray(ours), np.asarray(expected)
        return _tensor(TensorFacts(a, a.shape, dtype), TensorFacts(b, b.shape, dtype), None, more)
    return None if ours == expected else f"{_brief(ours)} for {_brief(expected)}"
