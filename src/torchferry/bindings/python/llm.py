"""Generating text with a compiled language model, through its `llm` and `text` procedures."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from . import model
from .abi import CANCELLED
from .errors import ArgumentsError, Error, InputError
from .missing import refuse_missing
from .native import NativeSession
from .procedures import default, utf8
from .tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Generation"]

Messages = Sequence[Mapping[str, str]]


class Options(TypedDict, total=False):
    """The defaults are those of the checkpoint's generation_config.json."""

    temperature: float | None
    """0 takes the likeliest token."""
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None
    """Without one, each generation draws its own, and records it."""
    stop_at_eos: bool
    stop: str | Iterable[str] | None
    """Texts that end the generation, and are not shown."""


def _listed(ids: Any) -> object:
    """Arrays of any integer type will do."""
    try:
        refuse_missing(ids)
    except ValueError as error:
        raise InputError(f"ids: {error}") from None
    return ids.tolist() if hasattr(ids, "tolist") else ids


def _chat_inputs(messages: Messages, roles: Sequence[str]) -> dict[str, object]:
    form = '{"role": ..., "content": ...}'
    if isinstance(messages, (str, bytes)) or not isinstance(messages, Sequence):
        raise InputError(f"messages: expected a list of {form}, got {type(messages).__name__}")
    numbers, contents = [], []
    for index, message in enumerate(messages):
        name = f"messages[{index}]"
        if not isinstance(message, Mapping) or set(message) != {"role", "content"}:
            raise InputError(f"{name}: expected {form}, with no other key")
        if message["role"] not in roles:
            raise InputError(
                f"{name}: expected one of the roles {', '.join(roles)}, got {message['role']!r}"
            )
        numbers.append(roles.index(message["role"]))
        contents.append(utf8(name, message["content"]))
    return {"roles": numbers, "contents": contents}


def _run_aside(session: NativeSession, method: str, inputs: Sequence[object]) -> list[Tensor]:
    """Python acts on Ctrl-C only between C calls, so a long call gets a thread of its own."""
    outcome: list[Any] = []
    claim, is_done = threading.Lock(), threading.Event()

    def work() -> None:
        if not claim.acquire(blocking=False):
            return
        try:
            outcome.append(session.run(method, inputs))
        except BaseException as error:
            outcome.append(error)
        is_done.set()

    try:
        threading.Thread(target=work).start()
        while not is_done.wait(0.1):
            pass
    finally:
        has_begun = not claim.acquire(blocking=False)  # if not, now it never will
        while has_begun and not is_done.is_set():
            session.cancel()
            is_done.wait(0.01)
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    return list(outcome[0])


class Ids(list[int]):
    """The new ids, and how they came about, as in `Generation`."""

    finish_reason: str | None
    prompt_tokens: int
    reused_tokens: int
    seed: int | None


class Generation:
    """Iterate over it for the pieces of text. The model runs only as they are asked for.

    `text` and `ids` hold what has come so far. Read before any iteration, they run it to its end.
    """

    finish_reason: str | None = None
    """"eos", "stop", "max_tokens", "context" or "cancelled"; None until it has ended."""
    prompt_tokens: int
    reused_tokens: int
    """How many of the prompt's tokens were in the cache already."""
    seed: int | None
    """As the option `seed`, it repeats this generation. None if none was given or needed."""

    def __init__(
        self, owner: type[LlmMethods], session: NativeSession, started: Mapping[str, int]
    ) -> None:
        self.prompt_tokens, self.reused_tokens = started["prompt_tokens"], started["reused_tokens"]
        self.seed = None if started["seed"] < 0 else started["seed"]
        self._next = session.schema.pack("llm.next", generation=started["generation"])
        self._owner, self._session = owner, session
        self._ids: list[int] = []
        self._pieces: list[str] = []
        self._given = 0
        self._has_begun = self._is_cancelled = self._is_running = False

    def __iter__(self) -> Generation:
        return self

    def __next__(self) -> str:
        while self._given == len(self._pieces):
            if self.finish_reason:
                raise StopIteration
            self._advance()
        self._given += 1
        return self._pieces[self._given - 1]

    @property
    def text(self) -> str:
        self._finish_unless_begun()
        return "".join(self._pieces)

    @property
    def ids(self) -> list[int]:
        """With the end-of-text token, or those of the stop sequence."""
        self._finish_unless_begun()
        return list(self._ids)

    def cancel(self) -> None:
        """End it early, from any thread."""
        self._is_cancelled = True
        if self._is_running:
            self._session.cancel()
        else:
            self.finish_reason = self.finish_reason or "cancelled"

    def __repr__(self) -> str:
        return f"<Generation of {len(self._ids)} tokens, {self.finish_reason or 'unfinished'}>"

    def _finish_unless_begun(self) -> None:
        if self._has_begun:
            return
        try:
            while not self.finish_reason:
                self._advance()
        except Exception:
            self._has_begun = False  # or the next reader would take a part for the whole
            raise

    def _advance(self) -> None:
        is_long = not self._ids and threading.current_thread() is threading.main_thread()
        run = _run_aside if is_long else NativeSession.run
        try:
            self._has_begun = self._is_running = True
            if not self._is_cancelled:
                outputs = run(self._session, "llm.next", self._next)
                step = self._session.schema.unpack("llm.next", outputs)
                self._ids += [step["id"]] if step["id"] >= 0 else []
                self._pieces += [step["text"]] if step["text"] else []
                if step["finish_reason"] != "none":
                    self.finish_reason = self.finish_reason or step["finish_reason"]
        except Error as error:
            if error.status != CANCELLED:  # a call that was cancelled for another can be repeated
                raise self._owner._translated(error) from None
        except BaseException:
            self._is_cancelled = True  # a token may have been lost on its way here
            raise
        finally:
            self._is_running = False
            if self._is_cancelled:
                self.finish_reason = self.finish_reason or "cancelled"


class LlmMethods:
    """What a language model adds. A session runs one generation at a time."""

    _latest: Generation | None = None

    def generate(
        self,
        text: str | bytes,
        max_tokens: int | None = default("llm.start_text", "max_tokens"),
        **options: Unpack[Options],
    ) -> Generation:
        """Continue a text. With `max_tokens=None`, only the context limits it."""
        with self._errors():
            self._tokenizer()
            return self._start("llm.start_text", {"text": text}, max_tokens, options)

    def chat(
        self,
        messages: Messages,
        max_tokens: int | None = default("llm.start_chat", "max_tokens"),
        **options: Unpack[Options],
    ) -> Generation:
        """The assistant's reply. Give the whole conversation each time: the cache is reused."""
        with self._errors():
            prompt = _chat_inputs(messages, self._tokenizer()["roles"])
            return self._start("llm.start_chat", prompt, max_tokens, options)

    def generate_ids(
        self,
        ids: object,
        max_tokens: int | None = default("llm.start_ids", "max_tokens"),
        **options: Unpack[Options],
    ) -> Ids:
        """The ids that follow `ids`, with the end-of-text token if that ended them."""
        with self._errors():
            generation = self._start("llm.start_ids", {"ids": _listed(ids)}, max_tokens, options)
        new = Ids(generation.ids)
        new.finish_reason, new.seed = generation.finish_reason, generation.seed
        new.prompt_tokens, new.reused_tokens = generation.prompt_tokens, generation.reused_tokens
        return new

    def cancel(self) -> None:
        """End the latest generation early, from any thread."""
        if self._latest is not None:
            self._latest.cancel()

    def encode(
        self,
        text: str | bytes,
        add_special_tokens: bool = default("text.encode", "add_special"),
        split_special_tokens: bool = False,
    ) -> list[int]:
        """With `split_special_tokens`, the spelling of a special token is ordinary text."""
        with self._errors():
            flags = {"add_special": add_special_tokens, "parse_special": not split_special_tokens}
            return list(self._run_text("text.encode", text=text, **flags)["ids"].data)

    def encode_chat(
        self, messages: Messages, add_generation_prompt: bool = default("text.chat", "add_prompt")
    ) -> list[int]:
        with self._errors():
            chat = _chat_inputs(messages, self._tokenizer()["roles"])
            found = self._run_text("text.chat", **chat, add_prompt=add_generation_prompt)
            return list(found["ids"].data)

    def decode(
        self, ids: object, skip_special_tokens: bool = default("text.decode", "skip_special")
    ) -> str:
        with self._errors():
            found = self._run_text(
                "text.decode", ids=_listed(ids), skip_special=skip_special_tokens
            )
            return str(found["text"])

    def _native_session(self) -> NativeSession:
        raise NotImplementedError

    @staticmethod
    def _translated(error: Error) -> Exception:
        return error

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise self._translated(error) from None

    def _tokenizer(self) -> dict[str, Any]:
        description = self._native_session().description
        if "text" not in description:
            raise InputError("the model was compiled without a tokenizer; use generate_ids")
        return dict(description["text"])

    def _run_text(self, procedure: str, **inputs: object) -> dict[str, Any]:
        self._tokenizer()
        return self._native_session().call(procedure, inputs)

    def _start(
        self,
        procedure: str,
        prompt: Mapping[str, object],
        max_tokens: int | None,
        options: Mapping[str, object],
    ) -> Generation:
        session = self._native_session()
        known = [name for name in session.schema.inputs["llm.start_ids"] if name != "ids"]
        for name in options:
            if name not in known:
                raise ArgumentsError(f"no option is named {name!r}; there are {', '.join(known)}")
        limit = session.schema.constants["llm.no_limit"] if max_tokens is None else max_tokens
        given = {name: value for name, value in options.items() if value is not None}
        started = session.call(procedure, {**prompt, **given, "max_tokens": limit})
        self._latest = generation = Generation(type(self), session, started)
        return generation


class Model(LlmMethods, model.Model):
    """A language model with its own cache and threads: see `generate` and `chat`."""

    def _native_session(self) -> NativeSession:
        return self._session
