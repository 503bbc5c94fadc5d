"""One request: the snapshot that its address names, its arguments, and the addresses of other pages."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import urlencode

from flask import request, url_for

from mixlake.errors import UsageError, suggestion
from mixlake.explore.access import Access
from mixlake.explore.quoting import plain_number
from mixlake.explore.workspace import Workspace
from mixlake.inspect.distributions import LENGTH, Field
from mixlake.inspect.held import HeldSnapshot
from mixlake.inspect.report.page import environment
from mixlake.lake import Lake
from mixlake.messages.quantities import parse_count
from mixlake.snapshot import Snapshot


class Gone(UsageError):
    """An address names a snapshot that the lake does not have."""


class Missing(UsageError):
    """An address names a document or an attribute that the snapshot does not have."""


class Visit:
    """A `ref` is MIX@ID. The id pins the snapshot, and the mix tells where a newer one would be. Either may be absent.

    The snapshots are held only until the request ends, so an open page never keeps a build from freeing or erasing.
    """

    def __init__(self, lake: Lake, workspace: Workspace, access: Access, holds: ExitStack, ref: str) -> None:
        self.lake, self.workspace, self.access, self._holds = lake, workspace, access, holds
        self.mix, _, pinned = ref.partition("@")
        self.newer: str | None = None  # the ref of the mix's present snapshot, if that is another
        try:
            self.snapshot, self.held = self.hold(self.mix or pinned)
        except Gone:
            if not (self.mix and pinned):
                raise
            self.snapshot, self.held = self.hold(pinned)  # the name is gone, but something else keeps the snapshot
        if pinned and pinned != self.held.id:
            self.newer = f"{self.mix}@{self.held.id}" if self.held.id else None
            self.snapshot, self.held = self.hold(pinned)
        self.ref = f"{self.mix}@{self.held.id}".removesuffix("@")

    def hold(self, name: str) -> tuple[Snapshot, HeldSnapshot]:
        try:
            if "/" in name or name.startswith("."):  # it would be taken for an export's folder
                raise UsageError
            snapshot = self.lake.snapshot(name)
            return snapshot, self._holds.enter_context(snapshot._hold())
        except UsageError:
            raise Gone(
                f'The lake has no mix or snapshot "{name}" now.',
                "It keeps each mix's present and previous snapshot, and those that an export needs.",
            ) from None

    @property
    def fields(self) -> list[Field]:
        return [*self.held.fields, LENGTH]

    def field(self, name: str) -> Field:
        by_name = {field.name: field for field in self.fields}
        if name not in by_name:
            raise Missing(f'This snapshot has no attribute "{name}".', suggestion(name, by_name))
        return by_name[name]

    def link(self, page: str, **values: Any) -> str:
        """The address of a page of this snapshot, unless `ref` names another. Values that are None are left out."""
        return url_for(page, **{name: _written(value) for name, value in ({"ref": self.ref} | values).items()})

    def render(self, template: str, **values: Any) -> str:
        return render(template, visit=self, link=self.link, **values)


def render(template: str, **values: Any) -> str:
    return (
        environment(__package__)
        .get_template(template)
        .render(request=request, here=here, in_another=in_another, **values)
    )


def _written(value: Any) -> Any:
    return plain_number(value) if isinstance(value, float) else value


def here(**changes: Any) -> str:
    """This page's address with some changes to its `ref` or its arguments. None removes an argument."""
    path = dict(request.view_args or {}) | ({"ref": changes.pop("ref")} if "ref" in changes else {})
    # A form's empty field counts as absent, but an empty text that is ticked is a value like any other.
    given = {
        name: [each for each in values if each or name == "among"] for name, values in request.args.lists()
    } | changes
    query = urlencode({name: value for name, value in given.items() if value is not None}, doseq=True)
    return url_for(request.endpoint or "home", **path) + (f"?{query}" if query else "")


def in_another(ref: str, **changes: Any) -> str:
    """This page in another snapshot, without what names a row by its ordinal, since that may be another row there."""
    if "identity" in (request.view_args or {}):
        return url_for("documents", ref=ref)
    twin = text("twin")
    return here(ref=ref, page=None, stopped=None, twin=None if twin and ":" in twin else twin, **changes)


def text(name: str) -> str | None:
    """An argument of the request. A form sends its empty fields too, which count as absent."""
    return request.args.get(name) or None


def choice(name: str, choices: Sequence[str]) -> str | None:
    if (given := text(name)) is None or given in choices:
        return given
    raise UsageError(f'"{given}" is no choice for {name}.', suggestion(given, choices))


def number(name: str) -> float | None:
    """It may be written as a recipe's counts are, as in 1k."""
    if (given := text(name)) is None:
        return None
    for parse in (float, parse_count):
        with suppress(ValueError):
            return float(parse(given))
    raise UsageError(f'{name} must be a number, not "{given}".', "Write it as in 1200, 1.2k or 0.5.")


def whole_number(name: str, least: int = 0) -> int | None:
    if (given := number(name)) is None:
        return None
    if not math.isfinite(given) or given % 1 or not least <= given < 10**15:
        raise UsageError(f'{name} must be a whole number from {least} on, not "{text(name)}".')
    return int(given)
