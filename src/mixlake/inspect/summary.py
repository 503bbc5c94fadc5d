"""A lake's funnel and mix, and the losses in them that deserve a warning."""

from collections.abc import Iterable, Iterator
from typing import TypedDict, cast

from mixlake.catalog.model import FILE_STRIDE
from mixlake.catalog.snapshots import Tables
from mixlake.catalog.views import open_views
from mixlake.erasure.outcomes import ListOutcome, list_outcomes
from mixlake.inputs.find.naming import first_few
from mixlake.messages.progress import Progress
from mixlake.messages.quantities import counted, show_count
from mixlake.plan.quotas import entries_of
from mixlake.stage.warnings import stage_warnings
from mixlake.workers.database import records, run
from mixlake.workers.resources import Resources

_CUT_WORTH_WARNING = 0.02


class FunnelRow(TypedDict):
    """A row of the view `funnel`."""

    source: str
    reason: str  # "kept" for the kept documents
    documents: int
    chars: int
    tokens: int | None  # None for rows that a gate dropped before they were tokenised


class MixRow(TypedDict):
    """A row of the view `mix`."""

    source: str
    budget: int | None
    kept_tokens: int
    train_tokens: int
    val_tokens: int
    unused_tokens: int
    wanted_share: float | None  # None if the mix draws from pools
    share: float
    epochs: float


class PoolRow(TypedDict):
    """A row of the view `pools`."""

    phase: str | None
    pool: str
    available_tokens: int
    wanted_share: float
    share: float
    train_tokens: int
    epochs: float


class FilterRow(TypedDict):
    """What one filter rejects of one source."""

    source: str
    filter: str
    documents: int
    tokens: int


class EditRow(TypedDict):
    """What one edit changed in one source."""

    source: str
    edit: str
    documents: int
    changes: int
    share: float  # of the source's text before the edits


class SourceFacts(TypedDict):
    """The size of a source's stage, and what truncation has cost it."""

    source: str
    staged_rows: int
    staged_bytes: int
    key_columns: list[str]
    cut_documents: int
    cut_share: float


class Summary(TypedDict):
    """The result of `build`, `stage`, `plan` and `status`, as `--json` prints it."""

    name: str | None  # of the mix, unless the snapshot was referred to in another way
    snapshot: str
    funnel: list[FunnelRow]
    mix: list[MixRow]
    stale: list[str]  # why the lake is out of date
    sources: list[SourceFacts]
    filters: list[FilterRow]
    edits: list[EditRow]
    pools: list[PoolRow]
    exclusions: list[ListOutcome]


def summarise(
    tables: Tables, stale: list[str], resources: Resources, progress: Progress, with_entries: bool = True
) -> Summary:
    """Query the snapshot for its summary. Its warnings quote a list only `with_entries`."""
    snapshot, lake = tables.snapshot, tables.lake
    with open_views(tables, resources) as db:
        funnel = cast(list[FunnelRow], records(db.execute("FROM funnel")))
        mix = cast(list[MixRow], records(db.execute("FROM mix")))
        pools = cast(list[PoolRow], records(db.execute("FROM pools")))
        filters = cast(list[FilterRow], records(run(db, "summary/filters")) if tables.recipe.filters else [])
        is_edited = any("edits" in part.extra_columns for part in tables.all_parts)
        edits = cast(list[EditRow], records(run(db, "summary/edits")) if is_edited else [])
        losses = {row["source"]: row for row in records(run(db, "summary/truncation"))}
        warn_of_unmatched_entries(exclusions := list(list_outcomes(db, tables)), progress, with_entries)
    # A source that is staged but not yet judged is in the mix's record, not in its snapshot.
    others = tables.catalog.mixes[tables.mix].stages if tables.mix in tables.catalog.mixes else ()
    stages = snapshot.stages | {
        stage.source: stage for stage in reversed(others) if stage.source not in snapshot.stages and not stage.start
    }
    sources = {}
    for name, stage in stages.items():
        parts, loss = stage.parts.read(lake), losses.get(name, {})
        sources[name] = SourceFacts(
            source=name,
            staged_rows=sum(part.rows for part in parts),
            staged_bytes=sum(part.size for part in parts),
            key_columns=sorted({column for part in parts for column in part.key_columns}),
            cut_documents=loss.get("cut_documents", 0),
            cut_share=loss.get("cut_share", 0.0),
        )
    last_files = {name: row["last_ordinal"] // FILE_STRIDE for name, row in losses.items()}
    for text in (*_source_warnings(tables, funnel, sources, last_files), *_mix_warnings(tables, mix, pools)):
        progress.warn(text)
    return Summary(
        name=tables.mix,
        snapshot=snapshot.id,
        funnel=funnel,
        mix=mix,
        stale=stale,
        sources=list(sources.values()),
        filters=filters,
        edits=edits,
        pools=pools,
        exclusions=exclusions,
    )


def warn_of_unmatched_entries(outcomes: Iterable[ListOutcome], progress: Progress, with_entries: bool = True) -> None:
    """An entry that matches nothing may be a takedown with a misspelt URL."""
    for each in (each for each in outcomes if each["unmatched"]):
        examples = f": {first_few([entry[:200] for entry in each['unmatched_entries']])}" if with_entries else ""
        progress.warn(
            f'exclude "{each["name"]}": {each["unmatched"]:,} of its {each["entries"]:,} entries match nothing'
            + examples
        )


def _mix_warnings(tables: Tables, mix: list[MixRow], pools: list[PoolRow]) -> Iterator[str]:
    recipe, plan = tables.recipe, tables.snapshot.plan
    entries = {each.name: each for each in entries_of(recipe)}
    for row in (row for row in pools if row["wanted_share"] and not row["train_tokens"]):
        entry = entries[row["pool"].partition("/")[0]]
        if entry.weight or recipe.phases:
            yield (
                f'{"pool" if recipe.pools else "source"} "{row["pool"]}" has a weight, but gets no tokens'
                + (f' in the phase "{row["phase"]}"' if row["phase"] else "")
                + ": its share is under half of one of its documents; "
                f"raise its max_epochs (now {entry.max_epochs:g}), its weight or the mix's tokens"
            )
    yield from plan.warnings if plan else ()
    lacking = [f'"{row["source"]}"' for row in mix if row["kept_tokens"] and not row["val_tokens"]]
    if lacking and not tables.snapshot.val_from and recipe.mix.val_stride and recipe.mix.val_tokens:
        start = (
            "the validation split is empty"
            if not any(row["val_tokens"] for row in mix)
            else "the validation split lacks a source"
        )
        yield (
            f"{start}: it has no document of {', '.join(lacking[:10])}{' and more' * (len(lacking) > 10)}; "
            + (
                "raise val_tokens"
                if sum(row["kept_tokens"] for row in mix) > recipe.mix.val_tokens * recipe.mix.val_stride
                else f"one document in {recipe.mix.val_stride} is held out, unless it has a twin or is over a tenth of "
                "its source, so lower val_stride"
            )
        )


def _source_warnings(
    tables: Tables, funnel: list[FunnelRow], sources: dict[str, SourceFacts], last_files: dict[str, int]
) -> Iterator[str]:
    snapshot = tables.snapshot
    for title, key in snapshot.conditions.items():
        if key in tables.catalog.attributes and not any(tables.attribute_files(key, tables.all_parts)):
            yield f"{title}: its where matches nothing"
    by_name = {source.name: source for source in tables.recipe.sources}
    for verdicts in (each for each in snapshot.verdicts if each.source in by_name):
        name, label = verdicts.source, by_name[verdicts.source].label
        stage, facts = snapshot.stages[name], sources[name]
        yield from verdicts.warnings
        counts = {row["reason"]: row["documents"] for row in funnel if row["source"] == name}
        read = sum(counts.values())
        yield from stage_warnings(tables.lake, by_name[name], tables.parts[name], tables.tokenizer, counts)
        if not counts.get("kept"):
            yield f"{label} keeps nothing of its {counted(read, 'row')}"
        if broken := counts.get("unreadable", 0) + counts.get("too_large", 0):
            yield f"{label}: {counted(broken, 'row')} could not be read; the `dropped` view has the file, row and cause"
        if counts.get("key_dup", 0) > read / 10:
            yield (
                f"{label}: {counts['key_dup'] / read:.0%} of its rows are dropped for their key "
                f"({', '.join(facts['key_columns'])}); if that does not identify a document, set key = false"
            )
        if facts["cut_share"] > _CUT_WORTH_WARNING:
            yield (
                f"{label}: max_chars and max_tokens cut {counted(facts['cut_documents'], 'document')}, "
                f'and {facts["cut_share"]:.1%} of its text with them; to keep more, raise them or set long = "split"'
            )
        met = verdicts.meets_budget
        if stage.cut_by_time and not met:
            yield f"{label} was cut short by --sec-per-source"
        elif verdicts.budget and not met and stage.exhausted:
            short = verdicts.budget - verdicts.kept_tokens
            yield f"{label} ran out {short:,} tokens short of its budget of {show_count(verdicts.budget)}"
        elif met and by_name[name].file_order == "path" and last_files[name] + 1 <= stage.file_count / 10:
            yield (
                f"{label}: its budget is met by the first {last_files[name] + 1:,} of its {stage.file_count:,} files; "
                'to draw from all over it, set file_order = "shuffled"'
            )
