"""`file.py:factory`: a function of the user's that returns the model and its example inputs."""

import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import torch

from torchferry.errors import UsageError, in_brief
from torchferry.importers import torchscript
from torchferry.importers.source import Source, suggest_name

_RETURNS = "(model, args) or (model, args, dynamic_shapes)"


def load(path: Path, function: str) -> Source:
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    with _errors_at_user_line(path):
        module = _import(path.resolve())
    make = _find(module, path, function)
    with _errors_at_user_line(path):
        made = make()

    label = f"{path}:{function}"
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise UsageError(f"{label} must return {_RETURNS}, not {_describe(made)}")
    model, args, *rest = made
    is_model = callable(model) or isinstance(model, torch.export.ExportedProgram)
    if not is_model or isinstance(model, type):
        raise UsageError(f"{label} must return {_RETURNS}; its model is {_describe(model)}")
    if isinstance(args, torch.Tensor):
        args = (args,)
    if not isinstance(args, tuple | list):
        raise UsageError(f"{label} must return its args as a tuple, not {_describe(args)}")
    model = torchscript.with_scripts_adapted(model)
    return Source(
        model, tuple(args), dynamic_shapes=rest[0] if rest else None, name=suggest_name(path.stem)
    )


def _import(path: Path) -> ModuleType:
    # The folder stays on the path, as for `python file.py`: forward() may import late.
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    # Not the file's own name, which could be that of a module already in use.
    name = f"_torchferry_factory_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _find(module: ModuleType, path: Path, function: str) -> Callable[[], object]:
    found = getattr(module, function, None)
    if found is None:
        own = [
            name
            for name, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        offer = f"; it defines {', '.join(own)}" if own else ""
        raise UsageError(f"{path} has no function {function!r}{offer}")
    if not callable(found) or isinstance(found, torch.nn.Module):
        raise UsageError(
            f"{path}:{function} must be a function that returns {_RETURNS}, not {_describe(found)}"
        )
    make: Callable[[], object] = found
    return make


@contextmanager
def _errors_at_user_line(path: Path) -> Iterator[None]:
    """Report an exception at the innermost line of the user's own files."""
    try:
        yield
    except SyntaxError as error:
        where = f"{error.filename or path}:{error.lineno or 1}"
        raise UsageError(f"{where}: {type(error).__name__}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        what = in_brief(error)
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if _is_users(Path(frame.filename), path.resolve())]
        if not own:
            raise UsageError(f"{path}: {what}") from error
        last = own[-1]
        raise UsageError(f"{last.filename}:{last.lineno}: {what}\n    {last.line}") from error


def _is_users(file: Path, factory_file: Path) -> bool:
    if not file.is_relative_to(factory_file.parent) or file == Path(__file__):
        return False
    # A virtual environment often lives in the same folder.
    return "site-packages" not in file.relative_to(factory_file.parent).parts


def _describe(value: object) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    return type(value).__name__
