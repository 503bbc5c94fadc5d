"""Turn the filters of a list into SQL, both as the user is shown it and as it is run on narrow tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mixlake.explore.names import named_rows, naming
from mixlake.explore.quoting import column_of, literal
from mixlake.explore.rules import Rule
from mixlake.explore.visit import Visit, choice, number, text, whole_number
from mixlake.explore.workspace import Session
from mixlake.inspect.distributions import LENGTH, Field
from mixlake.inspect.phrases import phrase_patterns
from mixlake.inspect.report.figures import DOMAIN
from mixlake.verdicts.reasons import reasons

_BYTES_FOR_A_JOINED_ROW = 600  # of working memory; a hash table takes a quarter of it
ORDERS = {
    "": "as read",
    "random": "at random",
    "lowest": "lowest first",
    "highest": "highest first",
}


@dataclass(frozen=True)
class Condition:
    public: str  # on the view `documents`
    narrow: str = ""  # the same on `rows_with`, if that needs other words
    members: Callable[[Session], str] | None = None  # or else a query for the sources and ordinals that meet it

    @classmethod
    def on(cls, relation: str, condition: str, public: str | None = None) -> "Condition":
        """A condition on a relation that has sources and ordinals. Unless `public` says it, that is a public view."""
        query = f"SELECT source, ordinal FROM {relation} WHERE {condition}"
        return cls(public or f"(source, ordinal) IN ({query})", members=lambda _: query)


def rows_with(visit: Visit, session: Session, field: Field | None) -> str:
    """A relation with the narrow columns of all judged rows, and the field as `value`."""
    if field is None or field == LENGTH:
        return f"({LENGTH.query()})"
    return session.table(field, lambda: in_stretches(visit, field.query()))


def in_stretches(visit: Visit, query: str) -> list[str]:
    """The query for one stretch of rows at a time, so that its joins do not have to spill."""
    rows = visit.workspace.resources.working_memory // _BYTES_FOR_A_JOINED_ROW
    return [
        f"FROM ({query}) WHERE source = {literal(source)} AND ordinal BETWEEN {first} AND {last}"
        for source, first, last in visit.held.stretches(rows)
    ] or [query]


class Selection:
    """The documents that the request's arguments ask for, and their order."""

    def __init__(self, visit: Visit, session: Session) -> None:
        self._visit, self._session = visit, session
        self.source = choice("source", visit.held.sources)
        self.phrase = " ".join((text("phrase") or "").split()) or None
        self.name = (text("phrase") or "").strip()  # a key may have any spacing
        self.field = visit.field(name) if (name := text("attribute")) else None
        self.rule = Rule.requested(visit, self.field) if self.field and text("rule") else None
        self.order = choice("order", list(ORDERS)) or ""
        self.seed = whole_number("seed") or 0
        self._before = visit.hold(against) if (against := text("against")) else None
        self._column = column_of(self.field) if self.field else "n_tokens"
        self._conditions = [*self._on_verdicts(), *self._on_value(), *self._on_plan(), *self._on_others()]

    def public_sql(self, is_named: bool) -> str:
        """A query on the public views for the same rows in the same order. `is_named`: the phrase names some."""
        conditions = [each.public for each in self._conditions]
        if self.phrase:
            holds = f"regexp_matches(text, {literal(phrase_patterns(self.phrase)[0])}, 'i')"
            conditions.append(f"({naming(self._session, self.name)} OR {holds})" if is_named else holds)
        columns = ", ".join(dict.fromkeys(["source", "ordinal", "key", "reason", "detail", "n_tokens", self._column]))
        where = "\nWHERE " + "\n  AND ".join(conditions) if conditions else ""
        return f"SELECT {columns}\nFROM documents{where}\nORDER BY {self.ordering(self._column)}"

    def ordering(self, value: str) -> str:
        first = {"random": f"hash(source, ordinal, {self.seed})", "lowest": value, "highest": f"{value} DESC"}
        return f"{first[self.order]}, source, ordinal" if self.order else "source, ordinal"

    def rows(self, session: Session) -> str:
        """The narrow rows that meet all conditions but the phrase. What needs a join is worked out only once."""

        def query() -> str:
            members = [f"SEMI JOIN ({each(session)}) USING (source, ordinal)" for each in joined]
            where = [f"({each.narrow or each.public})" for each in self._conditions if not each.members]
            rows = rows_with(self._visit, session, self.field)
            return f"FROM {rows} {' '.join(members)} WHERE {' AND '.join(where) or 'true'}"

        joined = [each.members for each in self._conditions if each.members]
        return (
            session.table((self.field, self.key), lambda: in_stretches(self._visit, query()))
            if joined
            else f"({query()})"
        )

    @property
    def key(self) -> tuple[str, ...]:
        """The same for two selections that have the same rows but for the phrase."""
        return (self._before[1].fingerprint if self._before else "", *(each.public for each in self._conditions))

    def _on_verdicts(self) -> Iterator[Condition]:
        if self.source:
            yield Condition(f"source = {literal(self.source)}")
        if reason := choice("reason", ["kept", "dropped", *reasons()]):
            words = {"kept": "IS NULL", "dropped": "IS NOT NULL"}.get(reason, f"= {literal(reason)}")
            yield Condition(f"reason {words}")
        if detail := text("detail"):
            yield Condition(f"detail = {literal(detail)}")
        if language := text("language"):
            yield Condition(f"split_part(detail, ' ', 1) = {literal(language)}")
        conditions = ["truncated"] if text("cut") else []
        if key := text("key"):
            conditions.append(f"key = {literal(key)}")
        if twin := text("twin"):
            source, _, ordinal = twin.partition(":")
            conditions.append(f"duplicate_of_source = {literal(source)}")
            conditions += (
                [f"duplicate_of_ordinal = {int(ordinal[:18])}"] if ordinal.isdecimal() else ["reason <> 'excluded'"]
            )
        yield from (Condition.on("internal.verdicts", each, each) for each in conditions)

    def _on_value(self) -> Iterator[Condition]:
        """Without an attribute, these apply to the length in tokens."""
        is_number = self.field is None or self.field.is_number
        for sign, bound in ((">=", number("min")), ("<=", number("max"))):
            if bound is not None and is_number:
                yield Condition(f"{self._column} {sign} {literal(bound)}", f"value {sign} {literal(bound)}")
        if (value := text("value")) and not is_number:
            cast = "" if self.field and self.field.kind == "VARCHAR" else "::VARCHAR"
            yield Condition(f"{self._column}{cast} = {literal(value)}", f"value = {literal(value)}")
        if self.rule and self.rule.is_set:
            if self.rule.sources:
                yield Condition(self.rule.scope)
            form = "({}) IS NOT TRUE" if choice("rule", ["fails", "passes"]) == "fails" else "{}"
            yield Condition(form.format(self.rule.keep), form.format(self.rule.condition("value")))
            if text("regained"):
                yield Condition.on("documents", held_back := self.rule.held_back(self._visit), held_back)

    def _on_plan(self) -> Iterator[Condition]:
        split, shard = choice("split", ["train", "val", "unused"]), whole_number("shard")
        wanted = {"split": split != "unused" and split, "phase": text("phase"), "pool": text("pool")}
        conditions = [f"{name} = {literal(value)}" for name, value in wanted.items() if value]
        conditions += [] if shard is None else [f"shard = {shard}"]
        if conditions:
            yield Condition.on("plan", " AND ".join(conditions))
        if split == "unused":
            unused = "(FROM internal.verdicts ANTI JOIN plan USING (source, ordinal))"
            public = "reason IS NULL AND (source, ordinal) NOT IN (SELECT source, ordinal FROM plan)"
            yield Condition.on(unused, "reason IS NULL", public)

    def _on_others(self) -> Iterator[Condition]:
        if name := (text("named") or "").strip():
            yield Condition(
                f"({naming(self._session, name)})", members=lambda session: f"FROM {named_rows(session, name)}"
            )
        if domain := text("domain"):
            is_there = f"regexp_extract(lower(url), {literal(DOMAIN)}, 1) = {literal(domain)}"
            yield Condition.on("internal.stage_files", is_there, is_there)
        if edit := text("edit"):
            edited = f"list_contains(json_keys(edits), {literal(edit)})"
            yield Condition.on("internal.stage_files", edited, edited)
        if matched := [f"{name} = {literal(value)}" for name in ("benchmark", "evidence") if (value := text(name))]:
            yield Condition.on("contamination", " AND ".join(matched))
        if self._before:
            yield self._changed()

    def _changed(self) -> Condition:
        """The rows whose fate, or else whose text, is another in the snapshot that this one is compared with."""
        narrow, where = _changes_asked()
        public = f"(source, file, row) IN (SELECT source, file, row FROM {where})"
        return Condition(public, members=lambda _: f"FROM {self._changes(narrow)}")

    def other_fates(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The rows of a page, each with its `other` fate if the list compares two snapshots."""
        if not self._before:
            return rows
        query = f"SELECT other FROM {self._changes(_changes_asked()[0])} WHERE source = ? AND ordinal = ?"
        found = (self._session.db.execute(query, [row["source"], row["ordinal"]]).fetchall() for row in rows)
        return [row | {"other": other[0][0]} for row, other in zip(rows, found, strict=True)]

    def _changes(self, where: str) -> str:
        """A table of the pairs of rows that meet a condition: this snapshot's names for them, and their other fates."""
        assert self._before
        (before, held), visit, db = self._before, self._visit, self._session.db
        query = f"SELECT source, ordinal_after, reason_before FROM internal.pairs WHERE {where}"

        def copied() -> list[str]:
            db.execute("CREATE OR REPLACE TABLE changed (source VARCHAR, ordinal BIGINT, other VARCHAR)")
            with visit.workspace.own_turn, visit.snapshot.stream(query, against=before) as batches:
                for batch in batches:
                    db.from_arrow(pa.Table.from_batches([batch])).insert_into("changed")
            return ["FROM changed"]

        return self._session.table((held.fingerprint, query), copied)


def _changes_asked() -> tuple[str, str]:
    """Which changes the request asks for: as a condition on `internal.pairs`, and as rows of a public view."""
    if text("rewritten"):
        return "text_differs", "rewritten"
    conditions = []
    if was := text("was"):
        conditions.append("reason_before <> 'kept'" if was == "not kept" else f"reason_before = {literal(was)}")
    if trains := choice("trains", ["more", "less"]):
        conditions.append(f"times_after {'>' if trains == 'more' else '<'} times_before")
    where = " AND ".join(conditions) or "true"
    if trains:  # a diff counts a document that also has another text under that heading alone
        public = f"changes ANTI JOIN rewritten USING (source, file, row) WHERE {where}"
        return f"fate_differs AND text_differs IS NOT TRUE AND {where}", public
    return f"fate_differs AND {where}", f"changes WHERE {where}"
