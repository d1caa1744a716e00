"""A session of a language model, on this machine."""

from torchferry.artifact.session import Session, translated
from torchferry.bindings.python import native
from torchferry.bindings.python.llm import Language


class LlmSession(Language, Session):
    """A session that also generates text."""

    _translated = staticmethod(translated)

    def _native_session(self) -> native.NativeSession:
        return self._native
