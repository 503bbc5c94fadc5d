"""The pages of a snapshot's figures, and of the lake's snapshots."""

from typing import Any

from flask import redirect
from flask.typing import ResponseReturnValue

from mixlake.explore.reading import IDENTITY
from mixlake.explore.visit import Visit, text
from mixlake.inspect.exposure import describe_exposure
from mixlake.inspect.report.figures import Figures
from mixlake.lake import Lake
from mixlake.recipe.changes import describe
from mixlake.storage.folders import DEFAULT_MIX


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
    """The box at the top of each page takes a document's name, or anything that a list can search for."""
    sought = (text("q") or "").strip()
    if (match := IDENTITY.fullmatch(sought)) and match[1] in visit.held.sources:
        return redirect(visit.link("document", identity=sought))
    return redirect(visit.link("documents", phrase=sought or None))


def kept_snapshots(lake: Lake) -> list[dict[str, Any]]:
    """What `Lake.mixes` gives, each with the `ref` of its address. A previous snapshot goes by its mix's name."""
    return [
        {**each, "ref": f"{(each['name'] or '').removesuffix('~1')}@{each['snapshot']}".removesuffix("@")}
        for each in lake.mixes()
    ]


def snapshots(visit: Visit) -> str:
    kept = kept_snapshots(visit.lake)
    own = [each for each in kept if (each["snapshot"] == visit.held.id if visit.held.id else each["name"] == visit.mix)]
    shown = next((each for each in own if each["ref"] == visit.ref), next(iter(own), None))
    last = next((each["name"] for each in kept if each["last"]), None)

    def lateness(snapshot: dict[str, Any]) -> tuple[bool, bool, bool, bool]:
        """A diff runs from the likelier baseline: a previous snapshot, the default mix, or one not built last."""
        mix, _, which = (snapshot["name"] or "").partition("~")
        return bool(mix), mix != DEFAULT_MIX, mix == last, which != "1"

    pairs = [sorted([shown, each], key=lateness) if shown and each not in own else None for each in kept]
    return visit.render("snapshots.html", kept=kept, pairs=pairs, own=own)


def like(visit: Visit) -> str:
    with visit.workspace.own_turn:
        answer = visit.snapshot.why(like=text("phrase") or "")
    trained = describe_exposure(answer["trained"]) if "trained" in answer else ""
    return visit.render("like.html", answer=answer, trained=trained)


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
