"""Read a cell as a chat, in the shape that templates take: `role` and `content`, with calls and reasoning beside."""

import json
from typing import Any, NamedTuple

import msgspec

from mixlake.stage.chats.records import Message
from mixlake.stage.chats.spans import Habits

_SYSTEM_ROLES = ("system", "developer")
SPEAKER_KEYS, CONTENT_KEYS = ("role", "from", "speaker"), ("content", "value", "text")
_ROLES = {
    **{role: role for role in (*_SYSTEM_ROLES, "user", "assistant", "tool")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "chatbot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response", "ipython"), "tool"),
}
_USUAL_ROLES = ("user", "assistant", "system")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_PART_KINDS = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("reasoning", "thinking"), "reasoning"),
    "tool_call": "call",
}


class Malformed(Exception):
    """Why a cell is no chat. It never quotes a message, since a gate's detail outlives an erasure."""


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None


def chat_in(cell: Any, tools: Any, system: Any, habits: Habits, pads_with_nulls: bool) -> Chat:
    """The chat in a row's cells. `system` is the cell of ShareGPT's column of that name.

    A file that `pads_with_nulls` gives every struct the fields of all the others, as Parquet does.
    """
    turns = _parsed(_without_nulls(cell) if pads_with_nulls else cell, "the messages")
    if type(turns) is not list:
        raise Malformed("the messages are not a list")
    messages = [turn if _is_usual(turn) else _message(turn, habits) for turn in turns]
    if system and isinstance(system, str) and messages and messages[0]["role"] not in _SYSTEM_ROLES:
        messages.insert(0, {"role": "system", "content": system})
    return Chat(messages, _tools(_without_nulls(tools) if pads_with_nulls else tools) if tools else None)


def spoken(message: Message) -> str:
    """All that a message says, as text: its reasoning, its content and its calls."""
    if len(message) == 2:  # it has only a role and content
        return message["content"]
    calls = [json.dumps(call["function"], ensure_ascii=False, default=str) for call in message.get("tool_calls", ())]
    return "\n\n".join(filter(None, [message.get("reasoning_content"), message["content"], *calls]))


def dialogue_of(messages: list[Message]) -> str:
    """What is said in a chat, without the system's turns and the template's own words, which many chats share."""
    return "\n\n".join([spoken(each) for each in messages if each["role"] not in _SYSTEM_ROLES])


def _parsed(value: Any, what: str) -> Any:
    """Tables often hold nested values as JSON."""
    if not isinstance(value, str | bytes):
        return value
    try:
        return msgspec.json.decode(value)
    except ValueError:
        raise Malformed(f"{what} are text, but not JSON") from None


def _without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if type(value) is list else value


def _taken(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """The value of the first of these keys, all of which are removed."""
    return next(iter([fields.pop(key) for key in keys if key in fields]), None)


def _is_usual(turn: Any) -> bool:
    """Whether it is only a usual role and a text, as most turns are, and so can be taken as it is."""
    is_pair = type(turn) is dict and len(turn) == 2
    return is_pair and type(turn.get("content")) is str and turn.get("role") in _USUAL_ROLES


def _message(turn: Any, habits: Habits) -> Message:
    if not isinstance(turn, dict):
        raise Malformed("a message is not an object")
    fields = {key: value for key, value in turn.items() if value is not None}
    speaker = str(_taken(fields, SPEAKER_KEYS)).lower()
    if speaker not in _ROLES:
        raise Malformed("a message has no role" if speaker == "none" else f"the role {speaker!r:.20} is unknown")
    content, reasoning = _taken(fields, CONTENT_KEYS), _taken(fields, _REASONING_KEYS)
    given = _taken(fields, ("tool_calls", "function_call"))
    calls = _calls(given, habits) if given else []
    if content is None and not calls:
        raise Malformed("a message has no content")
    if not isinstance(reasoning, str | None):
        raise Malformed("a message's reasoning is not text")

    parts = [("call", content)] if speaker == "function_call" else _parts("" if content is None else content)
    text, last_kind = "", "text"
    for kind, value in parts:
        # What the file has as content stays content, unless the template has a place of its own for it.
        if kind == "call" and habits.shows_calls:
            calls += _calls(value, habits)
        elif kind == "reasoning" and habits.shows_reasoning:
            reasoning = (reasoning or "") + value
        else:
            value = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            gap = "\n\n" * bool(text and (kind, last_kind) != ("text", "text"))
            text, last_kind = text + gap + (f"<think>\n{value}\n</think>" if kind == "reasoning" else value), kind
    message = {"role": _ROLES[speaker], "content": text, **fields}
    if reasoning is not None:
        message |= {"reasoning_content": reasoning, "thinking": reasoning}  # templates read one or the other
    return message | ({"tool_calls": calls} if calls else {})


def _parts(content: Any) -> list[tuple[str, Any]]:
    """Each part's kind and value."""
    found = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str):
            found.append(("text", part))
            continue
        if not isinstance(part, dict):
            raise Malformed("a message's content is neither text nor a list of parts")
        if (kind := _PART_KINDS.get(name := str(part.get("type") or "text"))) is None:
            raise Malformed(f"a message has a part of the type {name!r:.20}, which is not text")
        value = next((part[key] for key in (*CONTENT_KEYS, name) if part.get(key) is not None), None)
        if value is None or not (kind == "call" or isinstance(value, str)):
            raise Malformed("a part of a message has no text")
        found.append((kind, value))
    return found


def _calls(given: Any, habits: Habits) -> list[dict[str, Any]]:
    calls, given = [], _parsed(given, "the tool calls")
    for call in map(_with_function, given if isinstance(given, list) else [given]):
        arguments = call["function"].get("arguments") or {}
        if not habits.wants_json_arguments:
            arguments = _parsed(arguments, "a call's arguments")
        elif habits.shows_calls and not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return calls


def _tools(given: Any) -> list[Any] | None:
    tools = _parsed(given, "the tools")
    if not isinstance(tools, list | None):
        raise Malformed("the tools are not a list")
    return [_with_function(_parsed(tool, "the tools")) for tool in tools or ()] or None


def _with_function(entry: Any) -> dict[str, Any]:
    """A tool or a call as `{"type": "function", "function": …}`, which ShareGPT's files leave out."""
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise Malformed("a tool or a call has no name")
    return {"type": "function", "function": function} if function is entry else entry
