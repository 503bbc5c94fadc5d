"""Render chats in a process of their own, whose time and memory are limited: a template is someone else's code."""

import os
import resource
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from mixlake.errors import UsageError, WorkerDied, first_line
from mixlake.stage.chats.records import Template
from mixlake.stage.chats.spans import CALLS, RUNAWAY, Habits, adapted, habits_of, loss_by_turn
from mixlake.workers.child import Child

if TYPE_CHECKING:
    from mixlake.stage.chats.sandbox import Sandbox

T = TypeVar("T")

# Each limit has a fixed part, and a part for every byte of the chat. Real templates need a thousandth of the time.
_SECONDS, _SECONDS_PER_BYTE = 2.0, 1e-5
_MEMORY_BYTES, _MEMORY_PER_BYTE = 128 << 20, 32
_OUTPUT_CHARS, _OUTPUT_PER_BYTE = 100_000, 16
_OTHER_TEMPLATE = 'set chat_template to another template, or to "plain"'
_own = threading.local()  # each thread's process, with the id of the process that started it


class Rendering(msgspec.Struct, array_like=True, gc=False):
    """A chat's text, or else why it has none."""

    text: str = ""
    turns: list[int] = []  # for each message, the character at which it starts
    loss: list[int] = []  # the start and the end of each span of characters that has loss
    fault: str = ""  # what is wrong with this one chat, which is then dropped as unreadable
    refusal: tuple[str, ...] = ()  # the lines of an error that stops the build


def tried(template: Template, loss: str) -> Habits:
    """The template's habits. Raises UsageError if it cannot render the simplest chat with this `loss`."""
    habits = _in_child(_habits, template)
    if refusal := _refusal(habits, {"assistant"}, loss):
        raise UsageError(*refusal)
    return habits


def rendered(template: Template, loss: str, chats: list[bytes]) -> list[Rendering]:
    """What the template makes of each chat, which is given as the JSON of its messages and its tools."""
    if not chats:
        return []
    return msgspec.msgpack.decode(_in_child(_render_all, template, loss, chats), type=list[Rendering])


def _in_child(function: Callable[..., T], *arguments: Any) -> T:
    if getattr(_own, "pid", None) != os.getpid():
        _own.child, _own.pid = Child(), os.getpid()
    try:
        return _own.child.call(function, *arguments)
    except BaseException as error:
        _own.pid = None
        _own.child.close()
        if isinstance(error, WorkerDied) and error.signal == signal.SIGPROF:
            raise UsageError(*_unending(f"runs for over {_SECONDS:g} seconds")) from None
        if isinstance(error, RUNAWAY):
            raise UsageError(*_unending("grows without end")) from None
        raise


def _unending(fault: str) -> tuple[str, str]:
    return f"the chat template {fault} on one chat", _OTHER_TEMPLATE


def _refusal(habits: Habits, subjects: set[str], loss: str) -> tuple[str, ...]:
    """The error for a chat with these roles, and perhaps `CALLS`. Empty if it can go through the template."""
    for subject in sorted(subjects):
        if cause := habits.left_out.get(subject):
            return f"the chat template cannot be used: {cause}", _OTHER_TEMPLATE
        if loss != "all" and (cause := habits.unproved.get(subject)):
            return _unproved(cause)
    return ()


def _unproved(cause: str) -> tuple[str, str]:
    return (
        f"the chat template's loss mask cannot be proved: {cause}",
        'set chat_template to a copy that has {% generation %} around the assistant\'s turns, or set loss = "all"',
    )


# The rest runs in the child.


def _limit_memory(size: int) -> None:
    """Allow this process only as much more memory as `size` bytes of chats may need."""
    with suppress(OSError, ValueError), open("/proc/self/statm") as file:  # without Linux, only the time is limited
        used, most = int(file.read().split()[0]) * resource.getpagesize(), resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (used + _MEMORY_BYTES + _MEMORY_PER_BYTE * size, most))


def _lift_limits() -> None:
    signal.setitimer(signal.ITIMER_PROF, 0)
    most = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (most, most))


@lru_cache(maxsize=8)
def _compiled(template: Template) -> tuple["Sandbox", Habits]:
    from mixlake.stage.chats.sandbox import Sandbox

    _limit_memory(0)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)  # its signal ends the process, even within one long call
    try:
        sandbox = Sandbox(template)
        return sandbox, habits_of(sandbox)
    except RUNAWAY:
        raise
    except Exception as error:
        raise UsageError(f"the chat template cannot be used: {first_line(error)}", _OTHER_TEMPLATE) from None
    finally:
        _lift_limits()


def _habits(template: Template) -> Habits:
    return _compiled(template)[1]


def _render_all(template: Template, loss: str, chats: list[bytes]) -> bytes:
    sandbox, habits = _compiled(template)
    _limit_memory(sum(map(len, chats)) + _OUTPUT_CHARS // _MEMORY_PER_BYTE * len(chats))
    try:
        return msgspec.msgpack.encode([_render(sandbox, habits, loss, chat) for chat in chats])
    finally:
        _lift_limits()


def _render(sandbox: "Sandbox", habits: Habits, loss: str, chat: bytes) -> Rendering:
    signal.setitimer(signal.ITIMER_PROF, _SECONDS + _SECONDS_PER_BYTE * len(chat))
    messages, tools = msgspec.json.decode(chat)
    try:
        output = sandbox.run(adapted(messages, habits), tools)
        output.text.encode()
    except RUNAWAY:
        raise
    except Exception as error:
        return Rendering(fault=f"the template: {first_line(error):.120}")
    if len(output.text) > _OUTPUT_CHARS + _OUTPUT_PER_BYTE * len(chat):
        return Rendering(refusal=_unending(f"writes {len(output.text):,} characters"))
    subjects = {CALLS if "tool_calls" in message else message["role"] for message in messages}
    if refusal := _refusal(habits, subjects, loss):
        return Rendering(refusal=refusal)

    turns = [0] * len(messages)
    for index, start, _ in reversed(output.written):
        turns[index] = start
    if loss == "all":
        return Rendering(output.text, turns, [0, len(output.text)])
    spans = loss_by_turn(sandbox, habits.header, messages, output)
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    if lacking := [index for index in replies if index not in spans]:
        return Rendering(refusal=_unproved(f"it writes nothing for message {lacking[0] + 1}, which is the assistant's"))
    edges = [edge for index in (replies[-1:] if loss == "last" else replies) for span in spans[index] for edge in span]
    return Rendering(output.text, turns, edges)
