"""A session of a language model, on this machine."""

from torchferry.artifact.session import Session, translated
from torchferry.bindings.python import native
from torchferry.bindings.python.llm import LlmMethods
from torchferry.bindings.python.procedures import declare_defaults
from torchferry.programs.llm import procedures
from torchferry.programs.llm.tokenizer import procedures as text

for _procedure in (*procedures.INTERFACE.procedures, *text.INTERFACE.procedures):
    declare_defaults(_procedure.name, {one.name: one.default for one in _procedure.inputs})


class LlmSession(LlmMethods, Session):
    """A session that also generates text."""

    _translated = staticmethod(translated)

    def _native_session(self) -> native.NativeSession:
        return self._native
