"""Runs op_db's samples on real PyTorch, and stores the calls with their answers."""

import contextlib
import dataclasses
import os
import pickle
import random
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from conformance.eager import gauges, transport
from conformance.eager.facts import Case, Raised, Recording
from conformance.eager.observing import Call, observe
from conformance.eager.transport import dtype_name

OPINFOS: dict[str, Any] = {info.full_name: info for info in op_db}
_MOST_ELEMENTS = 300_000
_MOST_DIMENSIONS = 64
"""NumPy has no more."""
_DERIVATIVES = ("gradient", "second derivative")
_VARIANT_SAMPLES = 8
"""Other spellings share the operator's code, so a few samples of each are enough."""


def names() -> list[str]:
    return list(OPINFOS)


def _spread(count: int, most: int) -> list[int]:
    """Drawn, since an even step would fall in time with the loops that make the samples."""
    return sorted(random.Random(0).sample(range(count), min(count, most)))


def _name_of(function: object, *candidates: str) -> str | None:
    for name in candidates:
        with contextlib.suppress(AttributeError):
            if function is not None and transport.resolve(name) is function:
                return name
    return None


def _call(info: Any, sample: Any) -> Call:
    function = _name_of(info.op, info.name, f"Tensor.{info.name}") or info.op
    args = (sample.input, *sample.args)
    return Call(info.name, function, args, dict(sample.kwargs), sample.output_process_fn_grad)


def _text(call: Call) -> str:
    class Shown(str):
        __repr__ = str.__str__

    def show(x: torch.Tensor) -> Shown:
        strides = "" if x.is_contiguous() else f" strides {list(x.stride())}"
        return Shown(f"{dtype_name(x.dtype)}{list(x.shape)}{strides}")

    args, kwargs = pytree.tree_map_only(torch.Tensor, show, (call.args, call.kwargs))
    return ", ".join([*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())])


def _variants(info: Any, sample: Any, is_differentiable: bool) -> Iterator[str]:
    if info.supports_out:
        yield "out="
    for entry in (info, *(info.aliases or ())):
        if entry is not info and (name := _name_of(entry.op, entry.name.removeprefix("torch."))):
            yield f"result of {name}"
        if not isinstance(sample.input, torch.Tensor):
            continue
        if name := _name_of(entry.method_variant, f"Tensor.{entry.name}"):
            yield f"result of {name}"
        if name := _name_of(entry.inplace_variant, f"Tensor.{entry.name}_", f"{entry.name}_"):
            yield f"result of {name}"
            if is_differentiable and entry is info and info.supports_inplace_autograd:
                yield f"gradient of {name}"


def _scatter_by_copy(input: torch.Tensor, source: torch.Tensor, *view: Any, **more: Any) -> Any:
    """`as_strided_scatter` fails PyTorch's own gradcheck, so this gives the derivatives."""
    result = input.clone()
    result.as_strided(*view, **more).copy_(source)
    return result


def _case(info: Any, sample: Any, label: str, has_variants: bool) -> Case | None:
    call = _call(info, sample)
    tensors = call.tensors
    if any(x.layout != torch.strided or x.numel() > _MOST_ELEMENTS for x in tensors):
        return None
    is_differentiable = any(x.requires_grad for x in tensors) and not gauges.has_open_gradient(
        info.name, transport.to_numpy(tensors[0])
    )
    aspects: list[str] = []
    if is_differentiable:
        aspects += _DERIVATIVES if info.supports_gradgrad else _DERIVATIVES[:1]
    if has_variants:
        aspects += _variants(info, sample, is_differentiable)
    pickled, unused = transport.dumps(call), torch.manual_seed(42).get_state()
    expected = {"result": observe(pickled, "result")}
    is_random = not torch.equal(unused, torch.get_rng_state())
    if isinstance(expected["result"], Raised):
        return None
    reference = pickled
    if info.name == "as_strided_scatter":
        reference = transport.dumps(dataclasses.replace(call, function=_scatter_by_copy))
    for aspect in aspects:
        expected[aspect] = observe(reference if aspect in _DERIVATIVES else pickled, aspect)
    if "second derivative" in expected and tensors[0].element_size() == 2:
        # Each step rounds to a few digits, so another formula gives other values.
        expected["second derivative"] = gauges.without_values(expected["second derivative"])
    # Where PyTorch has no derivative or no kernel, any answer will do.
    expected = {
        aspect: facts
        for aspect, facts in expected.items()
        if not isinstance(facts, Raised) or (aspect.startswith("result") and not facts.is_refusal)
    }
    text = f"{label} ({_text(call)})"
    if is_random:
        return Case(text, pickled, expected, {}, is_random=True)
    is_narrow = not any(x.dtype == torch.float64 for x in tensors[:1])
    exact = {aspect: observe(pickled, aspect, widen=True) for aspect in expected if is_narrow}
    return Case(text, pickled, expected, exact)


def _error_cases(info: Any) -> Iterator[Case]:
    for n, error in enumerate(info.error_inputs("cpu") if info.error_inputs_func else ()):
        call = _call(info, error.sample_input)
        if any(x.layout != torch.strided or x.device.type != "cpu" for x in call.tensors):
            continue
        if any(x.numel() > _MOST_ELEMENTS or x.dim() > _MOST_DIMENSIONS for x in call.tensors):
            continue
        pickled = transport.dumps(call)
        if isinstance(raised := observe(pickled, "error"), Raised):
            aspect = "bad out=" if "out" in call.kwargs else "error"
            yield Case(f"bad input {n} ({_text(call)})", pickled, {aspect: raised}, {})


def _tolerances(info: Any) -> dict[str, tuple[float, float]]:
    """What op_db grants the operator in its tests on the CPU against other implementations."""
    found: dict[str, tuple[float, float]] = {}
    for entry in info.decorators:
        test = f"{getattr(entry, 'cls_name', '')}.{getattr(entry, 'test_name', '')}"
        is_relevant = not hasattr(entry, "cls_name") or any(
            word in test for word in ("None.None", "reference", "_ref", "noncontiguous")
        )
        if not is_relevant or getattr(entry, "device_type", None) not in (None, "cpu"):
            continue
        for decorator in getattr(entry, "decorators", [entry]):
            if isinstance(decorator, toleranceOverride):
                granted = {dtype: (t.rtol, t.atol) for dtype, t in decorator.d.items()}
            elif isinstance(decorator, precisionOverride):
                granted = {dtype: (0.0, atol) for dtype, atol in decorator.d.items()}
            else:
                continue
            for dtype, tolerance in granted.items():
                found.setdefault(dtype_name(dtype), tolerance)
    return found


def _recording(info: Any, dtype: torch.dtype, most: int) -> Recording:
    if not info.supports_dtype(dtype, "cpu"):
        return Recording([], {})
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    requires_grad = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=requires_grad, set_seed=False))
    chosen = _spread(len(samples), most)
    varied = {chosen[n] for n in _spread(len(chosen), min(_VARIANT_SAMPLES, most // 2 + 1))}
    cases = [case for n in chosen if (case := _case(info, samples[n], f"sample {n}", n in varied))]
    if cases and dtype == torch.float32:
        cases += _error_cases(info)
    return Recording(cases, _tolerances(info))


def record(name: str, dtype: str, most: int, path: Path) -> None:
    torch.set_num_threads(1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        recording = _recording(OPINFOS[name], transport.resolve(dtype), most)
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_bytes(pickle.dumps(recording))
    partial.replace(path)
