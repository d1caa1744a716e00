"""Learns a `Template` from what a Jinja chat template renders, then tries to prove it wrong."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import jinja2

from torchferry.errors import in_brief
from torchferry.programs.llm.tokenizer.procedures import ROLES
from torchferry.programs.llm.tokenizer.sample_texts import AWKWARD
from torchferry.programs.llm.tokenizer.template import ContentFlags, Message, Row, Template, rows_of

Chat = tuple[list[Message], bool]
"""Messages, and whether the assistant's prompt follows."""
Render = Callable[[Sequence[Message], bool], str | None]

_SYSTEM, _USER, _ASSISTANT = range(len(ROLES))
_MOST_PROBED = 5
"""Enough messages to leave every state by every role."""
_MOST_MESSAGES, _MOST_CHARACTERS = 2_000, 1_000_000
# Each marker stands between two rare spaces, which show whether the template trims it.
_MARKER = "\u2003Zq{}qZ\u2004"
_MARKERS = re.compile("(\u2003?)Zq([0-9]+)qZ(\u2004?)")
_CLOCK = "torchferry_has_no_clock"
_NO_CLOCK = "{% set strftime_now = " + _CLOCK + " %}\n"


class UnsupportedTemplate(Exception):
    """Says why a library cannot chat."""


def jinja_render(tokenizer: Any, messages: Sequence[Message], add_prompt: bool) -> str:
    """With no clock, since the day of the build would be wrong from the next day on."""
    source = tokenizer.get_chat_template()
    text = tokenizer.apply_chat_template(
        [{"role": ROLES[role], "content": content} for role, content in messages],
        chat_template=_NO_CLOCK + source if "strftime_now" in source else source,
        add_generation_prompt=add_prompt,
        tokenize=False,
    )
    return str(text)


def derive(tokenizer: Any) -> Template:
    if not tokenizer.chat_template:
        raise UnsupportedTemplate("its tokenizer has no chat template")
    try:
        # Any exception can come out of a template. One that cannot greet is of no use.
        jinja_render(tokenizer, [(_USER, "Hello")], True)
    except Exception as error:
        if _CLOCK in str(error):
            raise UnsupportedTemplate(
                "its chat template asks for the date, which a library lacks"
            ) from None
        raise UnsupportedTemplate(
            f"its chat template fails on one message: {in_brief(error, 1)}"
        ) from None

    def render(messages: Sequence[Message], add_prompt: bool) -> str | None:
        try:
            return jinja_render(tokenizer, messages, add_prompt)
        except Exception:
            return None

    probes = [(chat, render(*chat)) for chat in _marked_chats()]
    template, examples = _learn(probes)
    if template.render([(_USER, "Hello")], True) is None:
        raise UnsupportedTemplate("its chat template changes, repeats or drops a user's message")
    _learn_blanks(template, examples, render)
    for chat, expected in probes:
        _compare(template, chat, expected)
    for chat in _trials(template, tokenizer.get_chat_template()):
        _compare(template, chat, render(*chat))
    _check_forgery(tokenizer, template)
    return template


def _marked_chats() -> Iterator[Chat]:
    for count in range(1, _MOST_PROBED + 1):
        for roles in product(range(len(ROLES)), repeat=count):
            messages = [(role, _MARKER.format(index)) for index, role in enumerate(roles)]
            yield from ((messages, False), (messages, True))


def _learn(probes: list[tuple[Chat, str | None]]) -> tuple[Template, dict[Row, tuple[Chat, int]]]:
    """Also gives, for each row, a chat and the message of it that takes the row.

    An order of roles in which the template drops or moves a message teaches nothing, and so the
    library refuses it.
    """
    template, examples = Template(), {}
    for chat, text in probes:
        messages, add_prompt = chat
        parts = _MARKERS.split(text or "")
        if parts[2::4] != [str(index) for index in range(len(messages))]:
            continue
        for index, row in enumerate(rows_of([role for role, _ in messages], add_prompt)):
            if row in template.pieces:
                continue
            template.pieces[row], template.handling[row] = parts[4 * index], ContentFlags(0)
            if index < len(messages):
                examples[row] = chat, index
                left, _, right = parts[4 * index + 1 : 4 * index + 4]
                trims = ContentFlags.TRIM_LEFT * (not left) | ContentFlags.TRIM_RIGHT * (not right)
                template.handling[row] = ContentFlags(trims)
    return template, examples


def _learn_blanks(
    template: Template, examples: dict[Row, tuple[Chat, int]], render: Render
) -> None:
    """Where a blank message changes the text around it, the library refuses such a message."""
    for row, ((messages, add_prompt), index) in examples.items():
        for content, refusal in (("", ContentFlags.NOT_EMPTY), (" \n", ContentFlags.NOT_BLANK)):
            changed = [*messages[:index], (row[1], content), *messages[index + 1 :]]
            if template.render(changed, add_prompt) != render(changed, add_prompt):
                template.handling[row] |= refusal


def random_chats(template: Template, contents: Sequence[str], count: int) -> Iterator[Chat]:
    """Seeded, and in orders that the template takes."""
    generator = random.Random(0)
    for _ in range(count):
        roles: list[int] = []
        for _ in range(generator.randint(1, 9)):
            *_, (state, _) = rows_of(roles, False)
            allowed = [role for role in range(len(ROLES)) if (state, role) in template.pieces]
            roles += generator.sample(allowed, min(len(allowed), 1))
        yield [(role, generator.choice(contents)) for role in roles], generator.random() < 0.5


def _trials(template: Template, source: str) -> Iterator[Chat]:
    """What a template tests for is among its own literals, so those are tried too."""
    environment = jinja2.Environment()
    tokens = list(environment.lexer.tokenize(source))
    strings = list(dict.fromkeys(str(t.value) for t in tokens if t.type == "string"))
    largest = max((int(t.value) for t in tokens if t.type == "integer"), default=0)
    yield from random_chats(template, [*AWKWARD, *strings], 150)

    long = "word " * (min(largest, _MOST_CHARACTERS) + 200)
    contents = [*AWKWARD, *strings, *(f"a{s}b" for s in strings), "x".join(strings), long]
    turns = [_USER, _ASSISTANT]
    for content in contents:
        for roles in ([_USER], [*turns, _USER], [_SYSTEM, *turns]):
            yield [(role, content) for role in roles], True
    many = turns * (min(largest, _MOST_MESSAGES) // 2 + 20) + [_USER]
    for roles in (many, [_SYSTEM, *many]):
        yield [(role, str(index)) for index, role in enumerate(roles)], True


def _compare(template: Template, chat: Chat, expected: str | None) -> None:
    got = template.render(*chat)
    if got is None or got == expected:
        return
    messages = [(ROLES[role], _MARKERS.sub("...", content)[:40]) for role, content in chat[0]]
    shown = f"{len(messages)} messages" if len(messages) > 9 else messages
    raise UnsupportedTemplate(
        "its chat template does more than put fixed text around each message, "
        f"as it shows for {shown}"
    )


def control_tokens(tokenizer: Any, template: Template) -> dict[int, str]:
    """Those that a message cannot spell. Some tokenizers do not call their role markers special."""
    written = "\0".join(template.pieces.values())
    return {
        number: token.content
        for number, token in tokenizer.added_tokens_decoder.items()
        if token.special or (token.content in written and not token.content.isspace())
    }


def _check_forgery(tokenizer: Any, template: Template) -> None:
    """A special token's spelling cannot stay text if merges lead to the token all the same."""
    written = "\0".join(template.pieces.values())
    for number, token in tokenizer.added_tokens_decoder.items():
        if token.special and token.content in written:
            for text in (token.content, f"\n{token.content}\n"):
                ids = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
                if number in ids:
                    raise UnsupportedTemplate(
                        f"plain text gives its template's token {token.content!r}"
                    )
