"""Which of a template's output has loss, and the trials on made-up chats that prove this for a template."""

from dataclasses import dataclass, field
from os.path import commonprefix
from typing import TYPE_CHECKING, Any

from mixlake.errors import first_line
from mixlake.stage.chats.records import Message, Output, Span

if TYPE_CHECKING:
    from mixlake.stage.chats.sandbox import Sandbox

CALLS = "tool calls"  # beside the roles, this is what a chat may have that a template cannot show
RUNAWAY = (MemoryError, RecursionError, OverflowError)  # what a template raises when it grows without end
_THINKING = "<think>"  # some templates write this with the header, but it is the assistant's own, and has loss
_TOOL = {
    "type": "function",
    "function": {
        "name": "Zfunction",
        "description": "Zdescription",
        "parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "b"}}, "required": []},
    },
}


@dataclass
class Habits:
    """What trials have shown of a template."""

    wants_parts: bool = False  # whether a message's content must be a list of parts
    wants_json_arguments: bool = False  # whether a call's arguments must be a string
    shows_calls: bool = False
    shows_reasoning: bool = False
    shows_tools: bool = False
    header: str = ""  # what opens an assistant's turn, and has no loss
    # By role, or for `CALLS`: why a chat that has one cannot be rendered, and why it cannot have a mask.
    left_out: dict[str, str] = field(default_factory=dict)
    unproved: dict[str, str] = field(default_factory=dict)


def loss_by_turn(sandbox: "Sandbox", header: str, messages: list[Message], output: Output) -> dict[int, list[Span]]:
    """The spans of each assistant's turn: what the template marks, or else all that it writes after the header."""
    text, found = output.text, dict[int, list[Span]]()
    turns = [turn for turn in output.written if messages[turn[0]]["role"] == "assistant"]
    if sandbox.marks_loss:
        marked = [span for span in output.marked if span[0] < span[1]]
        replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if len(marked) == len(replies):
            return {index: [span] for index, span in zip(replies, marked, strict=True)}
        for start, end in marked:
            before = [index for index, first, _ in turns if first <= start]
            found.setdefault(before[-1] if before else -1, []).append((start, end))
        return found
    for index, start, end in turns:
        if index not in found and (at := text.find(header, start, end)) >= 0:
            start = at + len(header)
        # Some templates write EOS only once, after their loop over the messages.
        if end == output.written[-1][2] and text[end:].strip() == sandbox.variables.get("eos_token"):
            end = len(text)
        if start < end:
            found.setdefault(index, []).append((start, end))
    return found


def adapted(messages: list[Message], habits: Habits) -> list[Message]:
    if not habits.wants_parts:
        return messages
    return [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]


def _turn(role: str, content: str, **fields: Any) -> Message:
    return {"role": role, "content": content, **fields}


def _call(arguments: Any) -> Message:
    call = {"type": "function", "id": "call00001", "function": {"name": "Zfunction", "arguments": arguments}}
    return _turn("assistant", "", tool_calls=[call])


_ASK, _REPLY = _turn("user", "Zask"), _turn("assistant", "Zreply")
_TWO_ROUNDS = [_turn("user", "Zfirst"), _turn("assistant", "Zearly"), _ASK, _REPLY]


def habits_of(sandbox: "Sandbox") -> Habits:
    """Try the template on chats whose every word is unique, so that each can be looked for in the output."""
    habits = Habits()

    def run(messages: list[Message], tools: list[Any] | None = None, prompt: bool = False) -> Output:
        return sandbox.run(adapted(messages, habits), tools, prompt)

    def shows(words: str, messages: list[Message], tools: list[Any] | None = None) -> bool:
        try:
            return words in run(messages, tools).text
        except RUNAWAY:
            raise
        except Exception:
            return False

    def prove(subject: str, messages: list[Message], heard: list[str], said: list[str]) -> None:
        """Note any fault in how this chat is rendered. The words `said` must have loss, and those `heard` none."""
        try:
            output = run(messages, [_TOOL] if habits.shows_calls and subject in (CALLS, "tool") else None)
        except RUNAWAY:
            raise
        except Exception as error:
            habits.left_out[subject] = f"it fails on a simple chat: {first_line(error)}"
            return
        spans = [span for own in loss_by_turn(sandbox, habits.header, messages, output).values() for span in own]
        loss = "\0".join(output.text[start:end] for start, end in spans)
        if not all(words in output.text for words in (*heard, *said)):
            habits.left_out[subject] = "it leaves out " + (CALLS if subject == CALLS else f"{subject} messages")
        elif not all(words in loss for words in said):
            habits.unproved[subject] = "it does not write each of the assistant's turns in a loop over the messages"
        elif any(words in loss for words in heard):
            habits.unproved[subject] = "it writes another message within the assistant's turn"
        elif not sandbox.marks_loss and any(
            not loss.partition(words)[2].partition("\0")[0].strip() for words in said if subject == "assistant"
        ):
            habits.unproved[subject] = "it gives the assistant's turn no token of its own to end with"

    if not shows("Zreply", _TWO_ROUNDS):
        habits.wants_parts = True
        habits.wants_parts = shows("Zreply", _TWO_ROUNDS)
    if shows("Zearly", _TWO_ROUNDS) and shows("Zask", [_ASK]):
        habits.header = _header(run(_TWO_ROUNDS), run([_ASK]).text, run([_ASK], prompt=True).text)
    as_mapping, as_json = _call({"a": "Zargument"}), _call('{"a": "Zargument"}')
    habits.wants_json_arguments = not shows("Zargument", [_ASK, as_mapping], [_TOOL])
    call = as_json if habits.wants_json_arguments else as_mapping
    habits.shows_calls = shows("Zargument", [_ASK, call], [_TOOL])
    habits.shows_tools = shows("Zdescription", [_ASK, _REPLY], [_TOOL])
    habits.shows_reasoning = shows("Zwhy", [_ASK, _REPLY | {"reasoning_content": "Zwhy", "thinking": "Zwhy"}])

    prove("assistant", _TWO_ROUNDS, ["Zfirst", "Zask"], ["Zearly", "Zreply"])
    for role in ("system", "developer"):
        prove(role, [_turn(role, "Zrules"), _ASK, _REPLY], ["Zrules", "Zask"], ["Zreply"])
    prove(CALLS, [_ASK, call], ["Zask"], ["Zargument"])
    result = _turn("tool", "Zresult", name="Zfunction", tool_call_id="call00001")
    before_result = call if habits.shows_calls else _turn("assistant", "Zearly")
    prove("tool", [_ASK, before_result, result, _REPLY], ["Zask", "Zresult"], ["Zreply"])
    return habits


def _header(two_rounds: Output, asked: str, prompted: str) -> str:
    """What stands before the assistant's words, as far as the template's cue has it too.

    The cue is what `add_generation_prompt` adds: `prompted` is the text `asked` with it.
    """
    turn = "".join(two_rounds.text[start:end] for index, start, end in two_rounds.written if index == 1)
    opening = turn.partition("Zearly")[0].partition(_THINKING)[0]
    if prompted == asked:  # it has no cue
        return opening if opening.strip() else ""
    cues = (prompted[at:] for at in range(prompted.rfind("Zask"), len(prompted)))
    return max((commonprefix([opening, cue]) for cue in cues), key=len) or opening  # noqa: RUF071
