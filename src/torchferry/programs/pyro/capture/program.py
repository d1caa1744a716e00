"""A user's model and guide, with the example call; runs them without leaving a mark."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor
from torch.distributions import Distribution

from torchferry.capture.compat import Phase, patched, pytree
from torchferry.capture.compat.make_fx import unwatched
from torchferry.capture.compat.symbolic import shape_requests
from torchferry.capture.decompositions import Decompositions
from torchferry.capture.dry_run.eager_path import refusing_caught_errors
from torchferry.capture.dry_run.hidden_state import HiddenState
from torchferry.capture.dry_run.runner import DryRun
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.capture.export import Method, own_copy, tracing
from torchferry.capture.structure import Slot, leaf_names, named_tensors, unique_names, with_slots
from torchferry.capture.user_code import Footprint, blamed_line, line_text
from torchferry.capture.wrapper import Traceable
from torchferry.errors import UnsupportedError, UsageError, in_brief, reraised
from torchferry.programs.pyro.capture.recording import Recording
from torchferry.programs.pyro.capture.runner import Runner
from torchferry.programs.pyro.capture.sites import Handler, OutlineHandler

Function = Callable[..., Any]


def cause_of(error: Exception) -> str:
    """A failure inside PyTorch or Pyro, as a few lines that end at the user's own."""
    sites = "".join(f"{note}: " for note in getattr(error, "__notes__", ())[:1])
    return sites + in_brief(error, 3) + line_text(blamed_line(error))


def _hides_data(leaf: Any) -> bool:
    """A data frame or a record of arrays, whose numbers would be the examples' for ever."""
    if callable(leaf) or isinstance(leaf, Tensor | Distribution):
        return False
    fields = [getattr(leaf, slot, None) for slot in getattr(leaf, "__slots__", ())]
    parts = pytree.tree_leaves([leaf, *fields, *getattr(leaf, "__dict__", {}).values()])
    return any(hasattr(part, "__array__") and not isinstance(part, np.generic) for part in parts)


class Program:
    def __init__(
        self, model: Function, guide: Function | None, call: Method, dtype: torch.dtype
    ) -> None:
        self.model, self.guide, self.dtype = model, guide, dtype
        self._watched = torch.nn.ModuleList(Traceable(one) for one in (model, guide) if one)
        self._store = pyro.get_param_store().get_state()
        self.users_parameters = set(self._store["params"])
        self._prepared: Snapshot | None = None
        self.footprint: Footprint = {}

        traceable: Any = self._watched[0]
        shapes = call.dynamic_shapes
        if hasattr(shapes, "dynamic_shapes"):  # it knows tensors by identity, so ask before copying
            shapes = shapes.dynamic_shapes(traceable, call.args, call.kwargs)
        args, kwargs = pytree.tree_map(self._example, (call.args, call.kwargs or {}))
        self.signature = inspect.signature(traceable.forward)
        try:
            arguments = dict(self.signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise UsageError(f"the examples do not fit the model: {error}") from None
        for wish, leaf in zip(leaf_names(arguments), pytree.tree_leaves(arguments), strict=True):
            if _hides_data(leaf):
                (name,) = unique_names([wish], "input")
                raise UnsupportedError(
                    f"the argument {name} is a {type(leaf).__name__}, whose arrays cannot be "
                    "inputs; pass tensors or a dict of them, or fix it with functools.partial"
                )
        self.examples = named_tensors(arguments)
        self.arguments, self._call = with_slots((arguments, (args, kwargs)), self.examples.values())
        self._requests = self._shape_requests(traceable, args, kwargs, shapes) if shapes else {}

    def _example(self, leaf: Any) -> Any:
        leaf = own_copy(leaf)
        is_float = isinstance(leaf, Tensor) and leaf.is_floating_point()
        return leaf.to(self.dtype) if is_float else leaf

    def _shape_requests(self, model: Any, args: Any, kwargs: Any, shapes: Any) -> dict[str, Any]:
        try:
            requests = {id(x): one for x, one in shape_requests(model, args, kwargs, shapes)}
        except Exception as error:
            raise UsageError(f"dynamic_shapes does not fit the examples: {error}") from error
        return {name: requests.get(id(example)) for name, example in self.examples.items()}

    def call(self, function: Function, runner: Runner, data: Sequence[Tensor]) -> None:
        args, kwargs = pytree.tree_map_only(Slot, lambda slot: data[slot.index], self._call)
        is_traced = isinstance(runner, Recording)
        watch = refusing_caught_errors(self._dry_run) if is_traced else contextlib.nullcontext()
        with runner.precision, watch:
            function(*args, **kwargs)

    def _dry_run_of(self, function: Function, handler: Callable[[Runner], Handler]) -> DryRun:
        def sites(data: list[Tensor]) -> object:
            runner = Runner(self.dtype)
            with torch.enable_grad(), runner.active(), (seen := handler(runner)).handling():
                self.call(function, runner, data)
            fields = ("fn", "value", "mask", "scale")
            return {name: [site[one] for one in fields] for name, site in seen.sites.items()}

        return DryRun(self._watched, sites, list(self.examples.values()), self.footprint)

    def _refuse_hidden_state(self) -> DryRun:
        """From the user's objects as they were given, since the run that prepares would leave them
        with what they cache from the examples. An automatic guide keeps only its start."""
        norms = (one for one in self._watched.modules() if hasattr(one, "track_running_stats"))
        unread = [buffer for norm in norms if norm.training for buffer in norm.buffers()]
        with self.isolated(is_prepared=False):
            model = self._dry_run_of(self.model, OutlineHandler)
            HiddenState([model]).refuse_all_but(unread)
            guide = self.guide and self._dry_run_of(self.guide, Handler)
            if guide and not any("prototype_trace" in c.path for c in guide.first.changes):
                HiddenState([guide]).refuse_all_but(unread)
        return model

    @contextlib.contextmanager
    def isolated(
        self, *, prepares: bool = False, draws: bool = False, is_prepared: bool = True
    ) -> Iterator[None]:
        """Every run starts where the one that `prepares` ended, which is where parameters are made.
        The user's objects, parameter store, generator and settings are put back afterwards.
        Only a run that `draws` takes its random numbers from the caller's generator."""
        store = self._store if prepares else self._store.copy()
        with contextlib.ExitStack() as stack:
            snapshot = stack.enter_context(Snapshot(self._watched, footprint=self.footprint))
            if is_prepared and self._prepared is not None:
                self._prepared.restore()
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self.dtype)
            if not draws:
                stack.enter_context(unwatched())
                stack.enter_context(torch.random.fork_rng(devices=[]))
                torch.default_generator.manual_seed(0)
            stack.enter_context(torch.enable_grad())
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(pyro.validation_enabled(False))
            stack.enter_context(pyro.get_param_store().scope(store))
            stack.enter_context(pyro.poutine.block())
            afterwards = stack.enter_context(contextlib.ExitStack())
            stack.enter_context(patched(Phase.PYRO_RUN, afterwards))
            with snapshot.following() if prepares else contextlib.nullcontext():
                yield
            if prepares:
                self._prepared = Snapshot(self._watched, footprint=self.footprint)
        if prepares:
            self._dry_run = self._refuse_hidden_state()

    def record(
        self,
        what: str,
        run: Callable[[Recording, list[Tensor]], None],
        decompositions: Decompositions,
    ) -> Recording:
        recording = Recording(self.dtype, self.examples, self._requests)
        refusal = reraised(UnsupportedError, f"cannot trace {what}: ", cause_of)
        with refusal, self.isolated(), tracing():
            recording.record(lambda data: run(recording, data), decompositions)
        return recording
