"""Every patch of PyTorch, Pyro and Python's built-ins, and the one function that applies them."""

import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch

from torchferry.capture.compat import replacements as new
from torchferry.capture.compat.patch import Patch, Phase, is_a, mentioned_in, takes, torch_lock
from torchferry.errors import UnsupportedError

_KEEP_LENGTHS = (
    "find the shapes of a recurrent layer without unrolling it, which would fix its length, "
    "and those of an istft with an odd window or a dynamic number of frames"
)

PATCHES: tuple[Patch, ...] = (
    Patch(
        Phase.TRACING,
        "torch.fx.proxy:TracerBase",
        "_filter_traceback_frames",
        "record the user's innermost line, where export keeps only those in a `forward`",
        lambda _: new.users_frames,
        takes("self", "user_stack_summary"),
    ),
    Patch(
        Phase.TRACING,
        "torch._library.fake_impl:FakeImplCtx",
        "create_unbacked_symint",
        "keep torchvision's NMS from promising two survivors or more",
        lambda original: lambda self, *, min=0, max=None: original(self, min=min, max=max),
        takes("self", "min", "max"),
    ),
    Patch(
        Phase.TRACING,
        "torch._meta_registrations",
        "_exec_fft",
        "lay out an FFT's result without guards that would reject an STFT of dynamic length",
        lambda _: new.empty_spectrum,
        takes("out", "self", "out_sizes", "dim", "forward"),
    ),
    Patch(
        Phase.TRACING,
        "torch._subclasses.fake_impls",
        "op_implementations_dict",
        "give shapes to the binomial, Dirichlet and gamma operators, which have no rule",
        new.with_missing_shape_rules,
        is_a(dict),
    ),
    Patch(
        Phase.TRACING,
        new.matrix_check_effect,
        "_effect",
        "check matrices without a token, which export cannot pass into a branch or a loop",
        lambda _: None,
        lambda effect: effect is not None,
    ),
    Patch(
        Phase.TRACING,
        "torch.fx.node",
        "_side_effectful_functions",
        "keep checks of matrices, and unused draws, which in eager move the RNG on",
        new.with_checks_and_draws,
        mentioned_in("torch._library.utils:is_impure", "_side_effectful_functions"),
    ),
    Patch(
        Phase.TRACING,
        "torch.export.exported_program",
        "_remove_unnecessary_copy_op_pass",
        "keep `buffer.copy_(x)`, which may broadcast or convert, from becoming `x`",
        lambda _: lambda *both: both,
        takes("gm", "new_graph_signature"),
    ),
    *(
        Patch(
            Phase.TRACING,
            module,
            "_populate_param_buffer_metadata_to_new_gm",
            "list the parameters once, and not again for each of them",
            new.listing_parameters_once,
            new.reads_only_lists_of_parameters,
            is_optional=True,
        )
        for module in ("torch.export.exported_program", "torch.export._trace")
    ),
    Patch(
        Phase.TRACING,
        "torch.export.unflatten",
        "_is_call_name",
        "spare a regular expression for each pair of sibling modules",
        lambda original: lambda call, base: call.startswith(base) and original(call, base),
        lambda original: original("a@1", "a") and not original("ba", "a"),
        is_optional=True,
    ),
    *(
        Patch(Phase.DECOMPOSING, f"torch:ops.{operator}", name, _KEEP_LENGTHS, change, is_a(dict))
        for operator in new.SEQUENCE_OPERATORS
        for name, change in (
            ("py_kernels", partial(new.with_our_kernel, operator)),
            ("_dispatch_cache", lambda _cache, _decompositions: {}),
        )
    ),
    Patch(
        Phase.DECOMPOSING,
        "torch._decomp",
        "decomposition_table",
        f"{_KEEP_LENGTHS}, within a branch",
        new.with_our_sequences,
        is_a(dict),
    ),
    Patch(
        Phase.MODEL_CALL,
        "torch.nn:TransformerEncoder",
        "forward",
        "give zeros for padding, as eager's fast path does",
        new.leaving_padding_out,
        takes("self", "src", "mask", "src_key_padding_mask", "is_causal"),
    ),
    Patch(
        Phase.WATCHING_ERRORS,
        "torch.fx.experimental.symbolic_shapes:GuardOnDataDependentSymNode",
        "__init__",
        "see each error with which tracing says that it lacks a value, whoever catches it",
        new.noting_errors,
        takes("self", "cond"),
    ),
    *(
        Patch(
            Phase.HIDING_TRACER,
            "torch.compiler",
            f"_{question}_flag",
            f"give the user's code eager's answer to {question}()",
            lambda is_set, flag: flag if is_set else is_set,
            mentioned_in(f"torch.compiler:{question}", f"_{question}_flag"),
        )
        for question in ("is_compiling", "is_exporting")
    ),
    Patch(
        Phase.CHECKING_HALVES,
        "torch.nn:RNNBase",
        "check_input",
        "let a recurrent layer with half weights take float32, which its Python would refuse",
        new.checking_only_shapes,
        takes("self", "input", "batch_sizes"),
    ),
    Patch(
        Phase.PYRO_RUN,
        "torch.distributions.utils:lazy_property",
        "__get__",
        "keep a traced tensor, or one of another type, out of a distribution that outlives the run",
        new.forgetting_afterwards,
        takes("self", "instance", "obj_type"),
    ),
    Patch(
        Phase.PYRO_RUN,
        "torch.distributions:Distribution",
        "_validate_args",
        "turn off validation, which branches on values, even in a distribution that asks for it",
        lambda _original, _stack: property(lambda _: False, lambda _, __: None),
        mentioned_in(
            "torch.distributions:Distribution.set_default_validate_args", "_validate_args"
        ),
    ),
    Patch(
        Phase.PYRO_HANDLER,
        "pyro.poutine.indep_messenger:IndepMessenger",
        "__init__",
        "allow an empty plate",
        new.allowing_empty_plates,
        takes("self", "name", "size"),
    ),
    Patch(
        Phase.PYRO_HANDLER,
        "pyro.poutine.subsample_messenger:SubsampleMessenger",
        "_process_message",
        "keep a plate of dynamic size from scaling its sites by n / n",
        lambda _: new.enter_whole_plate,
        takes("self", "msg"),
    ),
    Patch(
        Phase.PYRO_TRACING,
        "builtins",
        "len",
        "keep the length of a tensor dynamic",
        new.with_dynamic_lengths,
        callable,
    ),
    Patch(
        Phase.PYRO_TRACING,
        "torch.distributions.utils",
        "_Number",
        "let a dynamic size be a distribution's parameter",
        lambda kinds: (*kinds, torch.SymInt, torch.SymFloat),
        is_a(tuple),
    ),
    Patch(
        Phase.PYRO_DRAWING,
        "torch.distributions:LKJCholesky",
        "sample",
        "draw as `log_prob` says: PyTorch's onion method has wrong radii from the third row on",
        new.with_right_radii,
        lambda sample: "_beta" in sample.__code__.co_names,
    ),
    Patch(
        Phase.PYRO_CHECK,
        "pyro.ops.rings:LogRing",
        "_backend",
        "sum logarithms without multiplying exponentials, which underflow",
        lambda _, backend: backend,
        is_a(str),
    ),
)


@contextlib.contextmanager
def patched(phase: Phase, *argument: Any) -> Iterator[None]:
    """Inside, this thread has the lock and the phase's patches hold."""
    with torch_lock(), contextlib.ExitStack() as stack:
        for patch in (one for one in PATCHES if one.phase is phase):
            if patch.fits:
                stack.enter_context(_applied(patch, argument))
            elif not patch.is_optional:
                raise _refusal(patch)
        yield


def _applied(patch: Patch, argument: tuple[Any, ...]) -> contextlib.AbstractContextManager[Any]:
    owner = patch.find_owner()
    original = getattr(owner, patch.name)
    replacement = patch.replacement(original, *argument)
    if isinstance(original, dict):  # other modules have imported it by name
        return mock.patch.dict(original, replacement, clear=True)
    return mock.patch.object(owner, patch.name, replacement)


def _refusal(patch: Patch) -> UnsupportedError:
    place = patch.owner.replace(":", ".") if isinstance(patch.owner, str) else "torch"
    package = "pyro" if place.startswith("pyro.") else "torch"
    return UnsupportedError(
        f"torchferry cannot work with {package} {sys.modules[package].__version__}: {patch.name} "
        f"in {place} is missing or has changed, and torchferry replaces it to {patch.why}. "
        f"Upgrade torchferry, or install an earlier {package}"
    )
