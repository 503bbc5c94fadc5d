"""Print a lake's funnel and mix."""

from collections import Counter
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, cast

from mixlake.cli.terminal import say, show_table
from mixlake.messages.quantities import counted, show_count, show_size
from mixlake.storage.folders import DEFAULT_MIX

if TYPE_CHECKING:
    from mixlake.inspect.summary import FunnelRow, MixRow, PoolRow, Summary
    from mixlake.pipeline.forecast import Forecast
    from mixlake.pipeline.jobs import ClassifierRow, Result

_POOLS_SHOWN = 20
_MEASURES = {"auc": "AUC", "spearman": "Spearman", "accuracy": "accuracy"}


def show_summary(summary: "Summary") -> None:
    """Print the funnel, the edits, the pools and the mix, as far as the snapshot has them."""
    if summary["name"] != DEFAULT_MIX:
        name = f'The mix "{summary["name"]}"' if summary["name"] else "An earlier state"
        say(f"{name}, snapshot {summary['snapshot']}\n")
    if summary["funnel"]:
        _show_funnel(summary)
    else:
        for source in summary["sources"]:
            say(f"{source['source']}: {counted(source['staged_rows'], 'row')} staged, no verdicts yet")
    if summary["exclusions"]:
        say()
        rows = [
            [
                row["name"],
                "erased" if row["erases"] else "excluded",
                *(f"{count:,}" for count in (row["listed"], row["twins"], row["entries"], row["unmatched"])),
            ]
            for row in summary["exclusions"]
        ]
        show_table(["list", "rows are", "listed rows", "twins", "entries", "match nothing"], rows, right=(2, 3, 4, 5))
    if summary["edits"]:
        say()
        rows = [
            [row["source"], row["edit"], f"{row['documents']:,}", f"{row['changes']:,}", f"{row['share']:.1%}"]
            for row in summary["edits"]
        ]
        show_table(["source", "edit", "documents", "changes", "of the text"], rows, right=(2, 3, 4))
    if classifiers := cast("Result", summary)["classifiers"]:
        say()
        _show_classifiers(classifiers)
    if any(row["phase"] for row in summary["pools"]) or any(row["wanted_share"] is None for row in summary["mix"]):
        say()
        _show_pools(summary["pools"])
    if summary["mix"]:
        say()
        _show_mix(summary["mix"])
    if summary["stale"]:
        say()
        for reason in summary["stale"]:
            say(f"Out of date: {reason}.")
        flag = "" if summary["name"] in (None, DEFAULT_MIX) else f" --mix {summary['name']}"
        say(f"`mixlake build{flag}` brings the mix up to date.")


def _show_funnel(summary: "Summary") -> None:
    facts = {source["source"]: source for source in summary["sources"]}
    by_source: dict[str, dict[str, FunnelRow]] = {}
    for row in summary["funnel"]:
        by_source.setdefault(row["source"], {})[row["reason"]] = row
    rows, totals = [], [0, 0, 0]
    for name, reasons in by_source.items():
        read = sum(row["documents"] for row in reasons.values())
        kept = reasons.pop("kept", None)
        figures = [read, kept["documents"], kept["tokens"] or 0] if kept else [read, 0, 0]
        totals = [total + figure for total, figure in zip(totals, figures, strict=True)]
        known = facts[name]
        cut = f"{known['cut_documents']:,} ({known['cut_share']:.1%})" if known["cut_documents"] else ""
        filters = [f"\n  {row['filter']} {row['documents']:,}" for row in summary["filters"] if row["source"] == name]
        dropped = "\n".join(
            f"{reason} {row['documents']:,}" + "".join(filters if reason == "rejected" else ())
            for reason, row in reasons.items()
        )
        rows.append([name, *_figures(figures), dropped, cut, ", ".join(known["key_columns"])])
    headers = ["source", "rows", "kept", "", "tokens", "dropped", "cut (text lost)", "key"]
    show_table(headers, rows, right=(1, 2, 3, 4, 6), total=["total", *_figures(totals)] if len(rows) > 1 else None)


def _show_classifiers(classifiers: list["ClassifierRow"]) -> None:
    rows = []
    for row in classifiers:
        learned = counted(row["examples"], "example")
        learned += f" against {counted(row['negatives'], 'row')}" if row["negatives"] else ""
        learned += f" with {counted(len(row['labels']), 'label')}" if row["labels"] else ""
        quality = f"{_MEASURES[row['measure']]} {row['value']:.3f}"
        rows.append([row["attribute"], learned, f"{row['held_out']:,}", quality])
    show_table(["classifier", "learned from", "held out", "quality"], rows, right=(2,))


def _figures(figures: list[int]) -> list[str]:
    read, kept, tokens = figures
    percent = 100 * kept // max(read, 1)  # rounded down, so that 100% means all
    return [f"{read:,}", f"{kept:,}", f"{percent}%", show_count(tokens)]


def _show_pools(pools: list["PoolRow"]) -> None:
    """Each phase's largest pools. Epochs add up from one phase to the next."""
    rows, epochs = [], Counter[str]()
    for phase, group in groupby(pools, itemgetter("phase")):
        drawn = [row for row in group if row["wanted_share"] or not phase]
        epochs.update({row["pool"]: row["epochs"] for row in drawn})
        largest = sorted(drawn, key=itemgetter("train_tokens"), reverse=True)[:_POOLS_SHOWN]
        for number, row in enumerate(row for row in drawn if row in largest):
            shares = f"{row['wanted_share']:.1%}", f"{row['share']:.1%}"
            sizes = show_count(row["train_tokens"]), show_count(row["available_tokens"])
            rows.append(["" if number else phase, row["pool"], *shares, *sizes, f"{epochs[row['pool']]:.2f}"])
        if more := len(drawn) - len(largest):
            rows.append(["", f"{more:,} more in the view pools", *[""] * 5])
    headers = [
        "phase",
        "pool",
        "wanted",
        "achieved",
        "train",
        "available",
        "epochs so far" if pools[0]["phase"] else "epochs",
    ]
    skip = 0 if pools[0]["phase"] else 1
    show_table(headers[skip:], [row[skip:] for row in rows], right=range(2 - skip, 7 - skip))


def _show_mix(mix: list["MixRow"]) -> None:
    counts = [(row["train_tokens"], row["val_tokens"], row["unused_tokens"]) for row in mix]
    rows = [
        [
            row["source"],
            "" if row["wanted_share"] is None else f"{row['wanted_share']:.1%}",
            f"{row['share']:.1%}",
            *map(show_count, own),
            f"{row['epochs']:.2f}",
        ]
        for row, own in zip(mix, counts, strict=True)
    ]
    total = ["total", "", "", *(show_count(sum(column)) for column in zip(*counts, strict=True))]
    headers = ["source", "wanted", "achieved", "train", "val", "unused", "epochs"]
    if all(row["wanted_share"] is None for row in mix):  # the pools have the weights
        for cells in (headers, total, *rows):
            del cells[1]
    show_table(headers, rows, right=range(1, len(headers)), total=total if len(rows) > 1 else None)


def show_forecast(forecast: "Forecast") -> None:
    """Print what a build would do."""
    for reason in forecast["stale"]:
        say(f"Out of date: {reason}.")
    say("" if forecast["stale"] else "The mix is up to date.\n")
    rows = [
        [
            row["source"],
            f"{row['files_to_read']:,} of {counted(row['files'], 'file')}, {show_size(row['bytes_to_read'])}",
            f"{row['reused_rows']:,}",
            f"{row['copied_rows']:,}",
        ]
        for row in forecast["sources"]
    ]
    show_table(["source", "to read and tokenise", "rows reused", "rows copied"], rows, right=(1, 2, 3))
    if forecast["attributes"]:
        say()
        rows = [
            [row["attribute"], f"{row['reused_rows']:,}", f"{row['rows_to_score']:,}"] for row in forecast["attributes"]
        ]
        show_table(["attribute", "rows reused", "staged rows to score"], rows, right=(1, 2))
        if any(row["files_to_read"] for row in forecast["sources"]):
            say("The rows that are read are scored too.")
    say("\nNothing was changed.")
