"""Print what `why` found."""

import re
import shutil
import textwrap
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from mixlake.cli.terminal import say
from mixlake.inspect.excerpts import Excerpt, stretches
from mixlake.inspect.exposure import describe_exposure
from mixlake.inspect.fates import Document, Fate, Match, Placement, likeness, show_value, strength, twin_role
from mixlake.inspect.gate_rules import describe_rule
from mixlake.inspect.original import Original
from mixlake.inspect.why import Answer
from mixlake.messages.quantities import counted
from mixlake.text.controls import harmless
from mixlake.verdicts.reasons import reasons

_MAX_WIDTH = 120
_LABEL_WIDTH = 10
_PLACES_SHOWN = 5


def show_answer(answer: Answer) -> None:
    """Print each row's fate, with its evidence side by side."""
    fates, at = answer["documents"], answer.get("at")
    if at:
        token = f"token {at['token']:,}" + ("" if at["id"] is None else f" (id {at['id']})")
        what = f"the separator beside {token}" if at.get("is_separator") else token
        piece = f"piece {at['piece']} of " if "piece" in at else ""
        row = f", in row {at['row']:,}," if "row" in at else ""
        turn = f", in turn {at['turn']} ({at['role']})" if "turn" in at else ""
        loss = f", with{'' if at['has_loss'] else 'out'} loss" if turn and not at.get("is_separator") else ""
        say(f"{at['file']}:{at['offset']}{row} is {what} of {piece}{_name(fates[0])}{turn}{loss}")
        _show_columns(_one_line(_marked(at["excerpt"], exact=True)))
        say()
    for index, fate in enumerate(fates):
        if index:
            say()
        _show_fate(fate, with_text=not at and "original" not in fate)
        if "original" in fate:
            _show_original(fate["original"])
    if answer["count"] > len(fates):
        say()
        say(f"These are the first {len(fates)} of {answer['count']:,} rows; `mixlake sql` can list them all.")
    if "trained" in answer:
        say()
        say(describe_exposure(answer["trained"]))


def _show_fate(fate: Fate, with_text: bool) -> None:
    reason, twin = fate["reason"], fate["duplicate_of"]
    detail = f" ({_one_line(fate['detail'])})" if fate["detail"] else ""
    say(f"{_name(fate)} is " + (f"dropped as {reason}: {reasons()[reason]}{detail}" if reason else "kept"))
    _show_fact("overlap", f"{fate['overlap']:.2f}" if "overlap" in fate else None)
    _show_fact("from", _origin(fate))
    _show_fact("key", fate["key"])
    _show_fact("hash", fate["hash"])
    _show_fact("score", None if fate["score"] is None else f"{fate['score']:g}")
    counts = ((fate["n_chars"], "character"), (fate["n_tokens"], "token"))
    sizes = [counted(count, noun) for count, noun in counts if count]
    sizes += [counted(fate["pieces"], "piece")] if fate["pieces"] > 1 else []
    _show_fact("size", ", ".join(sizes) + (", cut by max_chars or max_tokens" if fate["truncated"] else ""))
    if chat := fate.get("chat"):
        _show_fact("chat", f"{counted(chat['turns'], 'turn')}, with loss on {counted(chat['n_loss_tokens'], 'token')}")
    _show_fact("text", "erased" if fate["erased"] else None)
    _show_fact("edits", ", ".join(f"{name} ({counted(count, 'change')})" for name, count in fate["edits"].items()))
    _show_fact("copies", f"{fate['copies']:,}, with its dropped duplicates" if (fate["copies"] or 1) > 1 else None)
    for name, value in fate["attributes"].items():
        _show_fact(name, None if value is None else show_value(value))
    if not reason and not fate["plan"]:
        _show_fact("plan", "in no shard")
    if fate.get("past_cut") and fate["plan"]:
        _show_fact(
            "plan", "the phrase lies past the cut at max_tokens, so it does not train; the document's start does"
        )
    else:
        _show_places("plan", fate["plan"])
    if twin:
        role = twin_role(fate)
        _show_fact("twin", f"{_name(twin)}, from {_origin(twin)}" + ", which the list names" * (role == "listed"))
        _show_places("twin in", twin["plan"])
        _show_fact("texts", likeness(fate))
        if not (fate["erased"] or twin["erased"]):
            _side_by_side(_name(fate), twin["in_document"], f"{_name(twin)} ({role})", twin["in_twin"])
    for match in fate["contamination"]:
        show_match(_name(fate), match)
    if more := fate["matched_items"] - len(fate["contamination"]):
        say()
        _show_fact("matches", f"{counted(more, 'more item')}; the `contamination` view lists them")
    if with_text and fate["excerpt"]["text"] and (fate["excerpt"]["marks"] or not (twin or fate["contamination"])):
        say()
        if chat and chat["loss"]["marks"] and not fate["excerpt"]["marks"]:
            _show_fact("loss", "is on what stands between « and »")
            _show_columns(_marked(chat["loss"]))
        else:
            _show_columns(_marked(fate["excerpt"]))


def show_match(name: str, match: Match) -> None:
    """Print the document `name` beside a benchmark's item."""
    item = f"{match['benchmark']} item {match['item']}"
    say()
    _show_fact("matches", f"{item}, {strength(match)}, on: {match['evidence'] or '(erased)'}")
    if match["in_item"]:
        _side_by_side(name, match["in_document"], f"{item} ({match['column']})", match["in_item"])
    else:
        _show_columns(_marked(match["in_document"]))


def _show_original(original: Original) -> None:
    _show_fact("rule", describe_rule(original["rule"]) if original["rule"] else None)
    for made in original["edits"]:
        say()
        if made["changes"] is None:
            _show_fact("edit", f"{made['edit']}: it is not run again, and the lake lacks the whole text that it gave")
        else:
            _show_fact("edit", made["edit"] + ("" if made["changes"] else ": only the spacing has changed"))
        for change in made["changes"] or ():
            _show_fact("  -", change["removed"].strip())
            _show_fact("  +", change["added"].strip())
    say()
    say("The whole text, before the edits:" if original["edits"] else "The whole text:")
    for line in original["text"].splitlines():
        say(f"  │ {line}")


def _name(fate: Document) -> str:
    return f"{fate['source']}:{fate['ordinal']}"


def _origin(fate: Document) -> str:
    return f"{fate['file']}, row {fate['row']:,}"


def _show_fact(label: str, value: str | None) -> None:
    if value:
        say(f"  {label:<{_LABEL_WIDTH - 2}} {_one_line(value)}")


def _one_line(text: str) -> str:
    """`text` with its line feeds spelt out, so that a key or a file name cannot pass for a line of the answer."""
    return text.replace("\n", "\\n").replace("\t", "\\t")


def _show_places(label: str, places: list[Placement]) -> None:
    for place in places[:_PLACES_SHOWN]:
        facts = ("phase", "pool", "piece", *(["epoch"] if any(each["epoch"] for each in places) else []))
        more = "".join(f", {name} {place.get(name)}" for name in facts if place.get(name) is not None)
        _show_fact(
            label, f"{place['split']} shard {place['shard']} ({place['file']}), offset {place['token_offset']}{more}"
        )
    if len(places) > _PLACES_SHOWN:
        _show_fact(label, f"{counted(len(places) - _PLACES_SHOWN, 'more place')}; --json lists them")


def _marked(shown: Excerpt, exact: bool = False) -> str:
    """An excerpt with «» around its marks. `exact` keeps the whitespace, since a token may be nothing else."""
    text = "".join(f"«{text}»" if marked else text for text, marked in stretches(shown))
    return harmless(text if exact else re.sub(r"[ \t\r\n]+", " ", text).strip())


def _side_by_side(title: str, shown: Excerpt, other_title: str, other: Excerpt) -> None:
    say()
    _show_columns(harmless(_one_line(title)), harmless(_one_line(other_title)))
    _show_columns("", "", fill="─")
    _show_columns(_marked(shown), _marked(other))


def _show_columns(*texts: str, fill: str = " ") -> None:
    total = max(min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH), 30)
    width = (total + 1) // len(texts) - 3
    wrapped = [
        [part for line in textwrap.wrap(text, width, break_on_hyphens=False) for part in chop_cells(line, width)]
        or [""]
        for text in texts
    ]
    for cells in zip_longest(*wrapped, fillvalue=""):
        say("  " + " │ ".join(cell + fill * (width - cell_len(cell)) for cell in cells).rstrip())
