"""A chat template as a state machine over roles: what c/text_chat.c follows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntFlag

from torchferry.programs.llm.tokenizer import c_tables
from torchferry.programs.llm.tokenizer.procedures import ROLES

Message = tuple[int, str]
"""A role's number, and the content."""
State = tuple[bool, int, int] | None
"""Whether a system message came first; the last role; and its position: 0, 1, even or odd."""
Row = tuple[State, int]
"""A state, and the next role or one of the two endings."""


class ContentFlags(IntFlag):
    TRIM_LEFT = 1
    TRIM_RIGHT = 2
    NOT_EMPTY = 4
    NOT_BLANK = 8


def _after(state: State, role: int) -> State:
    if state is None:
        return ROLES[role] == "system", role, 0
    return state[0], role, 2 if state[2] == 3 else state[2] + 1


def rows_of(roles: Sequence[int], add_prompt: bool) -> Iterator[Row]:
    """One for each message, then one for the end."""
    state: State = None
    for role in roles:
        yield state, role
        state = _after(state, role)
    yield state, len(ROLES) + add_prompt


@dataclass
class Template:
    pieces: dict[Row, str] = field(default_factory=dict)
    """The text that comes before a message, or at the end. Other rows are refused."""
    handling: dict[Row, ContentFlags] = field(default_factory=dict)

    def render(self, messages: Sequence[Message], add_prompt: bool) -> str | None:
        """None where the library gives an error."""
        parts = []
        rows = rows_of([role for role, _ in messages], add_prompt)
        for row, (_, content) in zip(rows, [*messages, (0, "")], strict=True):
            if row not in self.pieces:
                return None
            handling = self.handling[row]
            blank = ContentFlags.NOT_BLANK if content else ContentFlags.NOT_EMPTY
            if blank in handling and not content.strip():
                return None
            content = content.lstrip() if ContentFlags.TRIM_LEFT in handling else content
            content = content.rstrip() if ContentFlags.TRIM_RIGHT in handling else content
            parts += [self.pieces[row], content]
        return "".join(parts)

    def fields(self) -> c_tables.Fields:
        states = list(dict.fromkeys([None, *(state for state, _ in self.pieces)]))
        rows = [(state, step) for state in states for step in range(len(ROLES) + 2)]
        texts = list(dict.fromkeys(self.pieces.values()))
        piece = {row: texts.index(text) for row, text in self.pieces.items()}
        next_state = {row: states.index(_after(*row)) for row in piece if row[1] < len(ROLES)}
        return {
            "piece": c_tables.optional(map(piece.get, rows)),
            "handling": c_tables.column(self.handling.get(row, 0) for row in rows),
            "next_state": c_tables.column(next_state.get(row, 0) for row in rows),
            "pieces": c_tables.lists([list(map(ord, text)) for text in texts]),
        }
