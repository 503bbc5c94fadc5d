"""What goes into a template and comes out. These stand apart so that only the process that renders imports Jinja."""

from typing import Any, NamedTuple

Message = dict[str, Any]
Span = tuple[int, int]  # the start and the end of some characters in a text


class Template(NamedTuple):
    """A template's text, and as JSON the variables that it is given, such as `eos_token`."""

    text: str
    variables: str


class Output(NamedTuple):
    """What a template wrote."""

    text: str
    written: list[tuple[int, int, int]]  # in order: a message's index, and the start and end of a stretch for it
    marked: list[Span]  # the spans that `{% generation %}` has marked for loss
