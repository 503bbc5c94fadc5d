"""The pages of a snapshot's figures, of one document, and of the lake's snapshots."""

import json
import re
from typing import Any

from flask import redirect
from flask.typing import ResponseReturnValue

from mixlake.explore.visit import Missing, Visit, text, whole_number
from mixlake.inspect.excerpts import Excerpt, phrase_patterns
from mixlake.inspect.report.figures import Figures
from mixlake.lake import Lake
from mixlake.recipe.changes import describe

TEXT_CHARS = 200_000  # on one page of a document
_META_CHARS = 2000  # of one value
_IDENTITY = re.compile(r"(.+):([0-9]{1,18})")


def overview(visit: Visit) -> str:
    return visit.render("overview.html", figures=_figures(visit), stale=visit.held.stale())


def mix(visit: Visit) -> str:
    return visit.render("mix.html", figures=_figures(visit))


def _figures(visit: Visit) -> Figures:
    return visit.workspace.result(visit.held.fingerprint, visit.held.figures)


def newer(visit: Visit) -> ResponseReturnValue:
    """What an open page asks now and then."""
    return {"newer": visit.newer}


def find(visit: Visit) -> ResponseReturnValue:
    """The box at the top of each page takes a document's name, a URL or a phrase."""
    sought = (text("q") or "").strip()
    if (match := _IDENTITY.fullmatch(sought)) and match[1] in visit.held.sources:
        return redirect(visit.link("document", identity=sought))
    if re.fullmatch(r"https?://\S+", sought):
        return redirect(visit.link("documents", key=sought))
    return redirect(visit.link("documents", phrase=sought or None))


def document(visit: Visit, identity: str) -> str:
    match, phrase = _IDENTITY.fullmatch(identity), text("phrase")
    with visit.workspace.session(visit.held) as session:
        if not match or not (fate := visit.held.fate(session.db, (match[1], int(match[2])))):
            raise Missing(
                f'This snapshot has no document "{identity}".',
                "A document is named by its source and its ordinal, as in `web:1207`.",
            )
        stored = visit.held.stored((fate["source"], fate["ordinal"]))
        whole, sought = stored.pop("text") or "", phrase_patterns(phrase)[1] if phrase and phrase.strip() else None
        first = sought.search(whole) if sought else None
        pages = max(1, -(-len(whole) // TEXT_CHARS))
        page = min(whole_number("page", least=1) or (first.start() // TEXT_CHARS + 1 if first else 1), pages)
        shown, stored_chars = whole[(page - 1) * TEXT_CHARS : page * TEXT_CHARS], len(whole)
        del whole, first  # a text of 64 MiB should not outlast this request's turn
    marks = [each.span() for each in sought.finditer(shown)] if sought else []
    return visit.render(
        "document.html",
        fate=fate,
        text=Excerpt(text=shown, marks=marks),
        is_code=len(re.findall(r"\n(?:  |\t)", shown)) > shown.count("\n") / 4,
        is_start=bool(stored["gate"]) and stored_chars < (fate["n_chars"] or 0),
        stored_chars=stored_chars,
        meta=_meta(stored["meta"]),
        values=[(field, _value(fate["attributes"].get(field.attribute), field.path)) for field in visit.held.fields],
        page=page,
        pages=pages,
    )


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


def kept_snapshots(lake: Lake) -> list[dict[str, Any]]:
    """What `Lake.mixes` gives, each with the `ref` of its address. A previous snapshot goes by its mix's name."""
    return [
        {**each, "ref": f"{(each['name'] or '').removesuffix('~1')}@{each['snapshot']}".removesuffix("@")}
        for each in lake.mixes()
    ]


def snapshots(visit: Visit) -> str:
    return visit.render("snapshots.html", kept=kept_snapshots(visit.lake))


def diff(visit: Visit) -> ResponseReturnValue:
    if not (against := text("against")):
        return redirect(visit.link("snapshots"))
    before, held = visit.hold(against)
    found = visit.workspace.result((held.fingerprint, visit.held.fingerprint), lambda: visit.snapshot.diff(before))
    kept = kept_snapshots(visit.lake)
    earlier = next((each for each in kept if each["snapshot"] == found["before"]["snapshot"]), None)
    return visit.render(
        "diff.html",
        diff=found,
        kept=kept,
        before_ref=earlier["ref"] if earlier else f"@{held.id}",
        keys=list(map(describe, found["recipe"])),
    )
