"""Replaces the parts of results that PyTorch leaves open with what it does promise."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformance.eager.facts import TensorFacts

Rule = Callable[[Any, NDArray[Any], Sequence[Any], dict[str, Any]], Any]


def without_values(item: Any) -> Any:
    if isinstance(item, TensorFacts):
        return dataclasses.replace(item, values=None)
    if isinstance(item, dict):
        return {key: without_values(part) for key, part in item.items()}
    return type(item)(map(without_values, item)) if isinstance(item, list | tuple) else item


def _like(facts: TensorFacts, values: NDArray[Any]) -> TensorFacts:
    return TensorFacts(values, values.shape, facts.dtype)


def _adjoint(matrix: NDArray[Any]) -> NDArray[Any]:
    return matrix.conj().swapaxes(-1, -2)


def _wide(facts: Any) -> NDArray[Any]:
    return np.asarray(facts.values, np.result_type(facts.values, np.float64))


def _eigh(result: Any, *_: object) -> Any:
    values, vectors = map(_wide, result.values())
    facts = result["eigenvectors"]
    return result | {
        "eigenvectors": without_values(facts),
        "product": _like(facts, vectors * values[..., None, :] @ _adjoint(vectors)),
        "inner products": _like(facts, _adjoint(vectors) @ vectors),
    }


def _eigvals(result: Any, *_: object) -> Any:
    values = result.values
    parts = np.stack([np.sort(values.real), np.sort(values.imag), np.sort(abs(values))])
    return {"eigenvalues": without_values(result), "sorted": _like(result, parts)}


def _eig(result: Any, input: NDArray[Any], *_: object) -> Any:
    values, vectors = map(_wide, result.values())
    facts = result["eigenvectors"]
    return _eigvals(result["eigenvalues"]) | {
        "eigenvectors": without_values(facts),
        "residual": _like(facts, input @ vectors - vectors * values[..., None, :]),
        "lengths": _like(facts, np.linalg.norm(vectors, axis=-2)),
    }


def _svd(result: Any, *_: object) -> Any:
    result = result if isinstance(result, dict) else dict(zip("USV", result, strict=True))
    last = list(result)[-1]
    left, values, right = map(_wide, result.values())
    right = right if last == "Vh" else _adjoint(right)
    rank, facts = values.shape[-1], result["U"]
    product = left[..., :rank] * values[..., None, :] @ right[..., :rank, :]
    return result | {
        "U": without_values(facts),
        last: without_values(result[last]),
        "product": _like(facts, product),
        "left inner products": _like(facts, _adjoint(left) @ left),
        "right inner products": _like(facts, right @ _adjoint(right)),
    }


def _selection(dim_at: int, sorts: bool = False) -> Rule:
    """Which of several equal elements is picked is open, as is `topk`'s order on request."""

    def rule(result: Any, input: NDArray[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not isinstance(result, dict) or not input.ndim or not result["values"].values.size:
            return result
        dim = kwargs.get("dim", args[dim_at] if len(args) > dim_at else -1)
        indices, values = result["indices"].values, result["values"].values
        if indices.ndim < input.ndim:
            indices = np.expand_dims(indices, dim)
        picked = np.take_along_axis(input, indices, dim)
        repeats = np.diff(np.sort(indices, dim), axis=dim) == 0
        if sorts and not kwargs.get("sorted", args[3] if len(args) > 3 else True):
            picked, values = picked == values, np.sort(values, dim)
        return result | {
            "values": dataclasses.replace(result["values"], values=values),
            "indices": without_values(result["indices"]),
            "picked": _like(result["values"], picked),
            "repeats": bool(repeats.any()),
        }

    return rule


def _sorting(result: Any, input: NDArray[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("stable") or not input.ndim:
        return result
    if isinstance(result, dict):
        return _selection(0)(result, input, args, kwargs)
    values = np.take_along_axis(input, result.values, kwargs.get("dim", args[0] if args else -1))
    pair = {"values": _like(result, values), "indices": result}
    return _selection(0)(pair, input, args, kwargs)


def has_open_gradient(name: str, input: NDArray[Any]) -> bool:
    """Whether it goes to whichever of several equal elements is picked."""
    picks = name in ("sort", "msort", "topk", "kthvalue", "mode", "median", "nanmedian")
    return picks and len(np.unique(input)) < input.size


_UNSET = "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"
RULES: dict[str, Rule] = {
    "linalg.eigh": _eigh,
    "linalg.eig": _eig,
    "linalg.eigvals": _eigvals,
    "linalg.svd": _svd,
    **dict.fromkeys(("svd", "svd_lowrank", "pca_lowrank"), _svd),
    "sort": _sorting,
    "argsort": _sorting,
    "topk": _selection(1, sorts=True),
    "kthvalue": _selection(1),
    "mode": _selection(0),
    "median": _selection(0),
    "nanmedian": _selection(0),
    **dict.fromkeys(_UNSET.split(), lambda result, *_: without_values(result)),
}


def settle(
    name: str, result: Any, inputs: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if name not in RULES:
        return result
    return RULES[name](result, inputs[0].values if inputs else np.empty(0), args, kwargs)
