"""What the patches of `table` put in place. Those that take `original` wrap or extend it."""

import contextlib
import copy
import functools
import operator
import re
import traceback
from collections.abc import Callable, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch

from torchferry.capture.compat.dispatch import is_traced, real_tensors
from torchferry.capture.compat.patch import takes
from torchferry.capture.user_code import is_users_place

Function = Callable[..., Any]
SEQUENCE_OPERATORS = (
    *(f"aten.{layer}.input" for layer in ("lstm", "gru", "rnn_tanh", "rnn_relu")),
    "aten.istft.default",
)
_WITHOUT_SHAPE_RULES = ("binomial", "_sample_dirichlet", "_standard_gamma_grad", "_dirichlet_grad")
_LISTS_OF_PARAMETERS = ("inputs_to_parameters", "inputs_to_buffers")
_RANDOM_WORDS = re.compile(
    "rand|normal|uniform|bernoulli|native_dropout|exponential|cauchy|geometric|nomial|poisson|"
    "gamma|dirichlet|rrelu"
)


def users_frames(_tracer: object, stack: traceback.StackSummary) -> traceback.StackSummary:
    names = [frame.name for frame in stack]
    inside = stack[names.index("_traced_call") :] if "_traced_call" in names else []
    users = [frame for frame in inside if is_users_place(frame.filename, frame.name)]
    return traceback.StackSummary.from_list(users[-1:])


def empty_spectrum(
    like: torch.Tensor, signal: torch.Tensor, sizes: list[int], dims: list[int], *, forward: bool
) -> torch.Tensor:
    """An FFT's result, laid out as in eager."""
    strides: tuple[Any, ...] = signal.stride()
    steps = [step if isinstance(step, int) else step.node.hint or 0 for step in strides]
    batch = sorted(set(range(signal.dim())) - set(dims), key=lambda dim: (-steps[dim], dim))
    return torch.empty_permuted(sizes, [*batch, *dims], dtype=like.dtype, device=like.device)


def with_missing_shape_rules(original: dict[Any, Function]) -> dict[Any, Function]:
    def broadcast_result(_mode: object, _operator: object, *operands: Any, **_: Any) -> Any:
        tensors = [one for one in operands if isinstance(one, torch.Tensor)]
        return tensors[0].new_empty(torch.broadcast_shapes(*(one.shape for one in tensors)))

    overloads = (getattr(torch.ops.aten, name).default for name in _WITHOUT_SHAPE_RULES)
    return dict.fromkeys(overloads, broadcast_result) | original


def matrix_check_effect() -> Any:
    registry = import_module("torch._library.simple_registry").singleton
    return registry.find("aten::_linalg_check_errors").effect


@functools.cache
def _random_operators() -> set[Any]:
    names = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    overloads = (
        operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten)
        for space, _, name in names
        if space == "aten" and _RANDOM_WORDS.search(name)
    )
    return {one for one in overloads if torch.Tag.nondeterministic_seeded in one.tags}


def with_checks_and_draws(original: set[Any]) -> set[Any]:
    return original | {torch.ops.aten._linalg_check_errors.default} | _random_operators()


def reads_only_lists_of_parameters(original: Any) -> bool:
    signature = torch.export.ExportGraphSignature
    read = {name for name in original.__code__.co_names if hasattr(signature, name)}
    is_alike = takes("params_buffers_to_node_meta", "gm", "new_sig")(original)
    return is_alike and read == set(_LISTS_OF_PARAMETERS)


def listing_parameters_once(original: Function) -> Function:
    def populate(metadata: Any, module: Any, signature: Any) -> None:
        lists = {name: getattr(signature, name) for name in _LISTS_OF_PARAMETERS}
        original(metadata, module, SimpleNamespace(**lists))

    return populate


def with_our_kernel(
    name: str, original: dict[Any, Function], decompositions: Mapping[str, Function]
) -> dict[Any, Function]:
    return original | {torch.DispatchKey.CompositeImplicitAutograd: decompositions[name]}


def with_our_sequences(
    original: dict[Any, Function], decompositions: Mapping[str, Function]
) -> dict[Any, Function]:
    overloads = {operator.attrgetter(name)(torch.ops) for name in SEQUENCE_OPERATORS}
    return original | {one: decompositions[str(one)] for one in overloads if one in original}


def leaving_padding_out(original: Function) -> Function:
    def forward(
        encoder: torch.nn.TransformerEncoder,
        src: torch.Tensor,
        mask: torch.Tensor | None = None,
        src_key_padding_mask: torch.Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        if src_key_padding_mask is None or mask is not None or not _packs_rows(encoder, src):
            return original(encoder, src, mask, src_key_padding_mask, is_causal)
        return _encode_packed(encoder, src, src_key_padding_mask, bool(is_causal))

    return forward


def _encode_packed(
    encoder: torch.nn.TransformerEncoder, src: torch.Tensor, padding: torch.Tensor, is_causal: bool
) -> torch.Tensor:
    """If all padding is at the ends of the rows, eager leaves it out, and gives zeros there."""
    is_padding = padding.bool()
    is_left_out = torch.arange(src.shape[1]) >= (~is_padding).sum(1, keepdim=True)
    is_checked = getattr(encoder, "mask_check", True)
    packs = (is_left_out == is_padding).all() if is_checked else torch.tensor(True)
    is_left_out = is_left_out & packs
    bias = padding if padding.is_floating_point() else _as_bias(is_padding, src.dtype)
    bias = torch.where(packs, _as_bias(is_left_out, bias.dtype), bias)
    output = src.masked_fill(is_left_out[..., None], 0)  # padding may hold anything
    for layer in encoder.layers:
        output = layer(output, src_key_padding_mask=bias, is_causal=is_causal)
    output = output.masked_fill(is_left_out[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)


def _packs_rows(encoder: torch.nn.TransformerEncoder, src: torch.Tensor) -> bool:
    """The conditions of its fast path that do not hang on the masks."""
    layer = encoder.layers[0]
    has_gradient = any(x.requires_grad for x in (src, *layer.parameters()))
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not (layer.training or torch.is_autocast_enabled())
        and not (torch.is_grad_enabled() and has_gradient)
        and src.dim() == 3
    )


def _as_bias(is_masked: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros(is_masked.shape, dtype=dtype).masked_fill(is_masked, -torch.inf)


def noting_errors(original: Function, errors: list[Exception]) -> Function:
    def init(error: Exception, *args: Any) -> None:
        original(error, *args)
        errors.append(error)

    return init


def checking_only_shapes(original: Function) -> Function:
    def check_input(layer: torch.nn.RNNBase, x: torch.Tensor, batch_sizes: Any) -> None:
        with real_tensors():
            original(layer, x.to(next(layer.parameters()).dtype), batch_sizes)

    return check_input


def forgetting_afterwards(original: Function, afterwards: contextlib.ExitStack) -> Function:
    def get(lazy: Any, owner: object, kind: Any = None) -> Any:
        if owner is not None:
            afterwards.callback(vars(owner).pop, lazy.wrapped.__name__, None)
        return original(lazy, owner, kind)

    return get


def allowing_empty_plates(original: Function) -> Function:
    def init(plate: Any, name: str, size: int, *args: Any, **kwargs: Any) -> None:
        original(plate, name, 1, *args, **kwargs)
        plate.size = size

    return init


def enter_whole_plate(plate: Any, site: Any) -> None:
    from pyro.poutine.indep_messenger import CondIndepStackFrame

    frame = CondIndepStackFrame(plate.name, plate.dim, plate.size, plate.counter, plate.size)
    site["cond_indep_stack"] = (frame, *site["cond_indep_stack"])


def with_dynamic_lengths(original: Function) -> Function:
    return lambda item: item.shape[0] if is_traced(item) and item.dim() else original(item)


def with_right_radii(original: Function) -> Function:
    def sample(lkj: Any, *args: Any, **kwargs: Any) -> Any:
        lkj, rows = copy.copy(lkj), torch.arange(lkj.dim).clamp(min=1)
        rest = lkj.concentration[..., None] + (lkj.dim - 1 - rows) / 2
        lkj._beta = torch.distributions.Beta(rows / 2, rest)
        return original(lkj, *args, **kwargs)

    return sample
