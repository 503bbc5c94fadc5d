"""The pages of one document: as the lake has it, and as its input file does."""

import json
import re
from typing import Any

from flask import abort, redirect
from flask.typing import ResponseReturnValue

from mixlake.errors import SourceError
from mixlake.explore.visit import Missing, Visit, text, whole_number
from mixlake.explore.workspace import Session
from mixlake.inspect.excerpts import Excerpt
from mixlake.inspect.fates import Fate
from mixlake.inspect.phrases import phrase_patterns

TEXT_CHARS = 200_000  # on one page of a document
IDENTITY = re.compile(r"(.+):([0-9]{1,18})")
_META_CHARS = 2000  # of one value


def document(visit: Visit, identity: str) -> ResponseReturnValue:
    phrase = text("phrase")
    with visit.workspace.session(visit.held) as session:
        if content := text("input"):
            return redirect(
                visit.link("document", identity=_same_row(visit, session, identity, content), phrase=phrase)
            )
        fate = _fate(visit, session, identity)
        stored = visit.held.stored((fate["source"], fate["ordinal"]))
        whole, sought = stored.pop("text") or "", phrase_patterns(phrase)[1] if phrase and phrase.strip() else None
        first = sought.search(whole) if sought else None
        shown, page, pages = _page_of(whole, first.start() if first else 0)
        stored_chars = len(whole)
        del whole, first  # a text of 64 MiB should not outlast this request's turn
    return visit.render(
        "document.html",
        fate=fate,
        rule=stored["rule"],
        marks_loss=bool(stored["loss"]) and not sought,
        stretches=_stretches(shown, (page - 1) * TEXT_CHARS, stored, sought),
        is_code=len(re.findall(r"\n(?:  |\t)", shown)) > shown.count("\n") / 4,
        stored_chars=stored_chars,
        meta=_meta(stored["meta"]),
        values=[(field, _value(fate["attributes"].get(field.attribute), field.path)) for field in visit.held.fields],
        page=page,
        pages=pages,
        newer_address=_in_newer(visit, fate),
    )


def original(visit: Visit, identity: str) -> str:
    if not visit.access.is_local:
        abort(
            403,
            "An original shows what the edits hide, so it is offered only on loopback. Use `mixlake why --original`.",
        )
    with visit.workspace.session(visit.held) as session:
        fate = _fate(visit, session, identity)
    if fate["erased"]:
        raise Missing(f"{identity} is erased, so its original is not shown.")
    with visit.workspace.own_turn:
        try:
            found = visit.held.original((fate["source"], fate["ordinal"]))
        except SourceError as error:
            raise Missing(*error.args) from None
        found["text"], page, pages = _page_of(found["text"])
    return visit.render(
        "original.html", fate=fate, original=found, page=page, pages=pages, newer_address=_in_newer(visit, fate)
    )


def _fate(visit: Visit, session: Session, identity: str) -> Fate:
    match = IDENTITY.fullmatch(identity)
    if not match or not (fate := visit.held.fate(session.db, (match[1], int(match[2])))):
        raise Missing(
            f'This snapshot has no document "{identity}".',
            "A document is named by its source and its ordinal, as in `web:1207`.",
        )
    return fate


def _in_newer(visit: Visit, fate: Fate) -> str:
    """An ordinal changes when a file is added, so this address also has what the row is known by in any snapshot."""
    content, name = visit.held.input_of((fate["source"], fate["ordinal"])), f"{fate['source']}:{fate['ordinal']}"
    known_by = {"input": content, "hash": fate["hash"], "phrase": text("phrase")}
    return visit.link("document", ref=visit.mix or visit.ref, identity=name, **known_by)


def _same_row(visit: Visit, session: Session, identity: str, content: str) -> str:
    match = IDENTITY.fullmatch(identity)
    if found := match and visit.held.same_row(session.db, (match[1], int(match[2])), content, text("hash")):
        return f"{found[0]}:{found[1]}"
    raise Missing(
        f"This snapshot does not have the document that was {identity} in the older one.",
        "Its row has been changed or taken out, or lies beyond its source's budget.",
    )


def _page_of(whole: str, offset: int = 0) -> tuple[str, int, int]:
    """The page that is asked for, or else the one with this offset: its text, its number, and the number of pages."""
    pages = max(1, -(-len(whole) // TEXT_CHARS))
    page = min(whole_number("page", least=1) or offset // TEXT_CHARS + 1, pages)
    return whole[(page - 1) * TEXT_CHARS : page * TEXT_CHARS], page, pages


def _stretches(
    shown: str, start: int, stored: dict[str, Any], sought: re.Pattern[str] | None
) -> list[tuple[Excerpt, str | None]]:
    """A page's text, divided where a piece ends or a limit cuts. Each stretch comes with the words for its end."""
    ends = {end: f"piece {at} ends here" for at, end in enumerate(stored["piece_ends"])}
    if stored["cut_at"] is not None:
        ends[stored["cut_at"]] = "cut here: nothing after this trains"
    own: list[tuple[int, str | None]] = [
        (at - start, words) for at, words in ends.items() if 0 < at - start <= len(shown)
    ]
    loss = [(first - start, last - start) for first, last in stored["loss"]]
    marks, stretches, low = [each.span() for each in sought.finditer(shown)] if sought else loss, [], 0
    for high, words in [*own, (len(shown), None)] if shown else ():
        inside = [
            (max(first, low) - low, min(last, high) - low) for first, last in marks if first < high and last > low
        ]
        stretches.append((Excerpt(text=shown[low:high], marks=inside), words))
        low = high
    return stretches


def _value(value: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        value = value and value.get(step)
    return value


def _meta(stored: str | None) -> dict[str, str]:
    try:
        values = json.loads(stored or "{}")
    except ValueError:
        values = stored
    return {
        name: (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_META_CHARS]
        for name, value in (values if isinstance(values, dict) else {"meta": values}).items()
    }
