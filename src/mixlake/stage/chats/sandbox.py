"""Run a chat template as transformers does, and watch which message each part of its output is written for.

Nothing is added to the messages or to the output. The template's loops are made to report, as they run, which message
they have reached, and the length of the output at that moment is noted.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from mixlake.stage.chats.records import Message, Output, Template

TODAY = datetime(2025, 1, 1)  # for templates that print the date, which would otherwise change the rows every day
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(("first", "last", "index", "index0"))


def _report(name: str, variable: str, lineno: int) -> nodes.Node:
    """A statement that calls one of `Sandbox`'s reporters. No template can spell a filter whose name has a space."""
    call = nodes.Filter(nodes.Name(variable, "load"), name, [], [], None, None)
    return nodes.ExprStmt(call).set_lineno(lineno)


class _Generation(Extension):
    """The tag with which a template marks its own loss."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return [_report("loss edge", "messages", line), nodes.Scope(body), _report("loss edge", "messages", line)]


class _ReportingLoops(NodeTransformer):
    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]
        loop.body.insert(0, _report("loop item", loop.target.name, loop.lineno))
        return [_report("loop start", "messages", loop.lineno), loop, _report("loop end", "messages", loop.lineno)]


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """`message.role` and `loop.first` are most of what templates do, and Jinja's checks would double the time."""
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        if type(obj) is LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes text for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


class Sandbox:
    """A compiled template. It has no loader, so it can include no file. One thread at a time may use it."""

    def __init__(self, template: Template) -> None:
        environment = _Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
        del environment.filters["random"], environment.globals["lipsum"]  # their output would differ between runs
        environment.globals |= {"raise_exception": _refuse, "strftime_now": TODAY.strftime}
        environment.filters |= {
            "tojson": _to_json,
            "loop start": self._start_loop,
            "loop item": self._reach,
            "loop end": self._end_loop,
            "loss edge": lambda _: self._edges.append(len(self._chunks)),
        }
        tree = _ReportingLoops().visit(environment.parse(template.text))
        self.marks_loss = any(each.name == "loss edge" for each in tree.find_all(nodes.Filter))
        self.variables = {**environment.globals, **json.loads(template.variables), "documents": None}
        self._template = environment.from_string(tree.set_environment(environment))
        self._chunks: list[str] = []
        self._indexes: dict[int, int] = {}  # by the `id` of a message, its index
        # Each entry is a number of chunks and a message's index. The output from there on is for that message, or
        # for none if the index is -1.
        self._turns: list[tuple[int, int]] = []
        self._outer: list[int] = []  # the message that was current when each open loop began
        self._edges: list[int] = []  # the number of chunks at each start and end of a `{% generation %}`

    def run(self, messages: list[Message], tools: list[Any] | None, prompt: bool = False) -> Output:
        """With `prompt`, the text ends with the cue for the assistant to speak."""
        self._indexes = {id(message): index for index, message in enumerate(messages)}
        self._chunks, self._turns, self._outer, self._edges = [], [(0, -1)], [], []
        given = {**self.variables, "messages": messages, "tools": tools, "add_generation_prompt": prompt}
        self._chunks.extend(self._template.root_render_func(self._template.new_context(given, shared=True)))
        places = [0, *accumulate(map(len, self._chunks))]
        edges = [places[edge] for edge in self._edges]
        marked = list(zip(edges[::2], edges[1::2], strict=True)) if edges else []
        return Output("".join(self._chunks), list(self._written(places)), marked)

    def _written(self, places: list[int]) -> Iterator[tuple[int, int, int]]:
        current, start = -1, 0
        for chunks, index in self._turns:
            if index != current:
                if current >= 0 and start < places[chunks]:
                    yield current, start, places[chunks]
                current, start = index, places[chunks]

    def _start_loop(self, _: Any) -> None:
        self._outer.append(self._turns[-1][1])

    def _reach(self, item: Any) -> None:
        if (index := self._indexes.get(id(item))) is not None:
            self._turns.append((len(self._chunks), index))

    def _end_loop(self, _: Any) -> None:
        self._turns.append((len(self._chunks), self._outer.pop()))
