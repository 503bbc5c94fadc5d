"""The commands `mixes` and `diff`."""

from typing import TYPE_CHECKING, Any

import click

from mixlake.cli import completing
from mixlake.cli.command import Outcome, command, lake_option, open_lake, ref_option, resource_options
from mixlake.cli.terminal import Display, say, show_table
from mixlake.errors import UsageError
from mixlake.messages.quantities import counted, show_count, show_size
from mixlake.recipe.changes import describe

if TYPE_CHECKING:
    from mixlake.inspect.diff import Diff, Move, Share, TrainedPlace
    from mixlake.inspect.mixes import KeptSnapshot

_PLACES_SHOWN = 20
_SAMPLE_CHARS = 90


@command()
@lake_option
def mixes(display: Display, **arguments: Any) -> Outcome:
    """List the snapshots that the lake keeps, with their names and exports."""
    kept = open_lake(display, arguments).mixes()
    return Outcome({"mixes": kept}, lambda: _show_mixes(kept))


def show_snapshots(kept: list["KeptSnapshot"]) -> None:
    rows = [
        [
            "*" if each["last"] else "",
            each["name"] or "",
            each["snapshot"],
            each["recipe"] or "",
            "no plan" if each["tokens"] is None else show_count(each["tokens"]),
            show_size(each["bytes"]),
            "\n".join([*each["exports"], *(f"{name}, which builds on it" for name in each["followers"])]),
        ]
        for each in kept
    ]
    show_table(["", "mix", "snapshot", "recipe", "tokens", "own disk", "held by"], rows, right=(4, 5))


def _show_mixes(kept: list["KeptSnapshot"]) -> None:
    show_snapshots(kept)
    say("\n* is read when --mix is unset. Own disk is what no other snapshot needs.")


@command()
@click.argument("before", shell_complete=completing.mixes)
@click.argument("after", required=False, shell_complete=completing.mixes)
@lake_option
@ref_option
@resource_options
def diff(display: Display, before: str, after: str | None, mix: str | None, **arguments: Any) -> Outcome:
    """Show what has changed from one snapshot to another.

    BEFORE and AFTER are each a mix's name, NAME~1, a snapshot's id or an export's folder or URL. AFTER defaults to
    the mix last built.
    """
    if after and mix:
        raise UsageError("AFTER and --mix name the same thing", "leave one of them out")
    result = open_lake(display, arguments).snapshot(after or mix).diff(before)
    return Outcome(result, lambda: show_diff(result))


def show_diff(diff: "Diff") -> None:
    """Print a diff as tables, leaving out those in which nothing has changed."""
    before, after = (
        side["label"] + ("" if side["snapshot"] in side["label"] else f" ({side['snapshot']})")
        for side in (diff["before"], diff["after"])
    )
    say(f"From {before} to {after}")
    if diff["recipe"]:
        say()
        for change in diff["recipe"]:
            say(f"  {describe(change)}")
    say()
    if diff["changes"]:
        rows = [[move["source"], *_move_cells(move)] for move in diff["changes"]]
        for row, above in zip(rows[:0:-1], rows[-2::-1], strict=False):
            row[0] = "" if row[0] == above[0] else row[0]
        show_table(["source", "change", "documents", "tokens"], rows, right=(2, 3))
    else:
        say("No row has another fate.")
    if any(share["train_tokens_before"] != share["train_tokens_after"] for share in diff["shares"]):
        say()
        show_table(["source", "share", "train tokens"], map(_share_cells, diff["shares"]), right=(1, 2))
    if any(pool["before"] != pool["after"] for pool in diff["pools"]):
        say()
        rows = [
            [each["phase"] or "", each["pool"], f"{show_count(each['before'])} → {show_count(each['after'])}"]
            for each in diff["pools"]
        ]
        first = 0 if any(row[0] for row in rows) else 1
        show_table(["phase", "pool", "train tokens"][first:], (row[first:] for row in rows), right=(2 - first,))
    if diff["same_validation"] is False:
        say(
            "\nThe validation splits differ, so losses on them cannot be compared. [mix] val_from gives both one split."
        )
    if diff["samples"]:
        say()
        rows = [
            [
                f"{each['reason_before']} → {each['reason_after']}",
                _origin(each),
                " ".join(each["text"].split())[:_SAMPLE_CHARS] or "(no text, or erased)",
            ]
            for each in diff["samples"]
        ]
        show_table(["sample", "from", "text"], rows)
    if diff["trained"]:
        say(
            f"\nDocuments that are now excluded or contaminated trained in {counted(diff['trained_count'], 'place')}:\n"
        )
        show_table(["shard", "offset", "now", "from"], map(_place_cells, diff["trained"][:_PLACES_SHOWN]), right=(0, 1))
        if diff["trained_count"] > _PLACES_SHOWN:
            say(
                f"\nThese are the first {_PLACES_SHOWN}; "
                f'`mixlake sql --against {diff["before"]["snapshot"]} "FROM changes"` has them all.'
            )
        for place in (each for each in diff["trained"] if "match" in each):
            from mixlake.cli.fates import show_match

            show_match(_origin(place), place["match"])


def _move_cells(move: "Move") -> list[str]:
    before, after = move["reason_before"], move["reason_after"]
    sign, words = {
        "gained": ("+", f"gained, was {before}"),
        "lost": ("-", f"lost, now {after}"),
        "other reason": ("", f"{before} → {after}"),
    }.get(move["change"], ("", f"kept, {move['change']}"))
    tokens = "" if move["change"] == "other reason" else f"{sign}{show_count(move['tokens'])}"
    return [words, f"{sign}{move['documents']:,}", tokens]


def _share_cells(share: "Share") -> list[str]:
    shares = ("no plan" if each is None else f"{each:.1%}" for each in (share["share_before"], share["share_after"]))
    tokens = (
        "no plan" if each is None else show_count(each)
        for each in (share["train_tokens_before"], share["train_tokens_after"])
    )
    return [share["source"], " → ".join(shares), " → ".join(tokens)]


def _origin(row: Any) -> str:
    return f"{row['source']}: {row['file']}, row {row['row']:,}"


def _place_cells(place: "TrainedPlace") -> list[str]:
    items = (
        f" item {', '.join(map(str, place['items'][:5]))}{', …' * (len(place['items']) > 5)}" if place["items"] else ""
    )
    items += "" if place["overlap"] is None else f", overlap {place['overlap']:.2f}"
    return [str(place["shard"]), str(place["offset"]), f"{place['reason']}: {place['detail']}{items}", _origin(place)]
