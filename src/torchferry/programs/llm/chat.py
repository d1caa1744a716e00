"""`run` for a language model: a chat, or the continuation of each line."""

import contextlib
import io
import secrets
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchferry import terminal
from torchferry.errors import InputError, UsageError

if TYPE_CHECKING:
    from torchferry.api.library import Library
    from torchferry.bindings.python.llm import Generation
    from torchferry.programs.llm.session import LlmSession

_TOKENS_OF_A_CONTINUATION = 256
_ROOM_FOR_AN_ANSWER = 256
_NOTES = {
    "max_tokens": "stopped at --max-tokens",
    "context": "stopped, since the context is full; --context sets its size",
    "cancelled": "cancelled",
}


@dataclass(frozen=True)
class RunOptions:
    """The options as given: None where they were not."""

    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Answer this, in place of standard input.")
    ] = None
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A chat's system message.")] = (
        None
    )
    max_tokens: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="For each answer. Default: the checkpoint's, else 256, or no limit in a chat.",
        ),
    ] = None
    temperature: Annotated[
        float | None,
        typer.Option(min=0, help="0 takes the likeliest token. Default: the checkpoint's, else 0."),
    ] = None
    top_k: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Draw from the N likeliest tokens.")
    ] = None
    top_p: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Draw from the likeliest that add up to this."),
    ] = None
    repetition_penalty: Annotated[
        float | None, typer.Option(min=0, help="Above 1, a token is less likely to come again.")
    ] = None
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="For the draws. Default: a random one.")
    ] = None
    stop: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="End an answer here. Repeatable.")
    ] = None


class _Conversation:
    def __init__(self, session: "LlmSession", facts: dict[str, Any], given: RunOptions) -> None:
        self._session, self._is_chat = session, facts["has_chat"]
        self._longest_prompt = facts["context"] - min(_ROOM_FOR_AN_ANSWER, facts["context"] // 4)
        self._system = [] if given.system is None else [{"role": "system", "content": given.system}]
        self._turns: list[dict[str, str]] = []
        self._options = {
            name: value
            for name, value in vars(given).items()
            if value is not None and name not in ("prompt", "system", "seed")
        }
        defaults = facts["defaults"]
        if not self._is_chat and defaults["max_tokens"] is None:
            self._options.setdefault("max_tokens", _TOKENS_OF_A_CONTINUATION)
        no_tokens: dict[str, Any] = {**self._options, "max_tokens": 0}
        session.generate_ids([0], **no_tokens)  # a bad option fails now
        seed = secrets.randbits(32) if given.seed is None else given.seed
        session.seed(seed)
        if given.seed is None and self._options.get("temperature", defaults["temperature"]):
            terminal.complain("note", f"tokens are drawn at random; --seed {seed} repeats this run")

    def answer(self, line: str, is_interactive: bool) -> None:
        if not self._is_chat:
            _show(self._session.generate(line, **self._options), is_interactive)
            return
        turns = [*self._turns, {"role": "user", "content": line}]
        while (
            turns[2:]
            and len(self._session.encode_chat(self._system + turns)) > self._longest_prompt
        ):
            del turns[:2]
        reply = self._session.chat(self._system + turns, **self._options)
        if len(turns) <= len(self._turns):
            terminal.complain(
                "note", "the context is nearly full, so the oldest turns are forgotten"
            )
        _show(reply, is_interactive)
        self._turns = [*turns, {"role": "assistant", "content": reply.text}]


def _show(generation: "Generation", is_interactive: bool) -> None:
    """On a terminal, Ctrl-C ends only the answer."""
    usual = is_interactive and signal.signal(signal.SIGINT, lambda *_: generation.cancel())
    try:
        for piece in generation:
            terminal.stream(piece)
    finally:
        if is_interactive:
            signal.signal(signal.SIGINT, usual)
        terminal.say()
    if note := _NOTES.get(str(generation.finish_reason)):
        terminal.complain("note", note)


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` editing and a history)
    terminal.complain("note", "Ctrl-C ends an answer; at the prompt, it or Ctrl-D leaves")
    with contextlib.suppress(EOFError):
        while True:
            yield input("> ")
    terminal.say()


def _lines(is_interactive: bool) -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        # A bad byte spoils only its own line.
        encoding = None if sys.stdin.isatty() else "utf-8-sig"
        sys.stdin.reconfigure(encoding=encoding, errors="surrogateescape", newline=None)
    lines = _typed_lines() if is_interactive else sys.stdin
    return (line.removesuffix("\n") for line in lines if line.strip())


def run(
    model: str, compile: Callable[[], "Library[LlmSession]"], options: RunOptions, threads: int
) -> int:
    """Returns the exit status, which is 2 if a piped line was refused."""
    if options.prompt == "":
        raise UsageError("--prompt: the prompt is empty")
    library = compile()
    facts = library.signature["llm"]
    if not facts["has_tokenizer"]:
        raise UsageError(f"{model} has no tokenizer, so it cannot take text")
    if not facts["has_chat"]:
        why = library.signature["text"]["no_chat"]
        if options.system is not None:
            raise UsageError(f"--system needs a chat: {why}")
        terminal.complain("note", f"text is continued, not answered: {why}")

    conversation = _Conversation(library.session(threads), facts, options)
    if options.prompt is not None:
        conversation.answer(options.prompt, False)
        return 0
    is_interactive, count, has_failed = sys.stdin.isatty() and sys.stdout.isatty(), 0, False
    for line in _lines(is_interactive):
        count += 1
        try:
            conversation.answer(line, is_interactive)
        except InputError as error:
            terminal.complain("error", str(error))
            has_failed = True
    if not (count or is_interactive):
        raise UsageError(
            "the prompt is empty: standard input has no text, and there is no --prompt"
        )
    return 2 if has_failed and not is_interactive else 0
