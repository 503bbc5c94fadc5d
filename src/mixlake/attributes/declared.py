"""From a recipe to its attributes, checked as far as can be without running any."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mixlake.attributes.external import ExternalTable
from mixlake.attributes.fasttext import FastText
from mixlake.attributes.function import PythonFunction
from mixlake.attributes.language import Language
from mixlake.attributes.learning.linear import Learned
from mixlake.attributes.protocol import Attribute
from mixlake.attributes.quality import Quality
from mixlake.attributes.sql import ExcludeCondition, Expression, FilterCondition, SqlColumn
from mixlake.catalog import schemas
from mixlake.catalog.model import Trained
from mixlake.errors import SourceError, UsageError, suggestion
from mixlake.extensions.functions import function_of
from mixlake.extensions.models import model_file
from mixlake.extensions.sql import names_in
from mixlake.inputs.find.locate import Lister
from mixlake.recipe.attributes import BuiltIn, ByClassifier, ByExamples, ByFunction, BySql, ByTable, Declared
from mixlake.recipe.model import Recipe
from mixlake.stage.identity import file_read
from mixlake.storage.digests import digest_of
from mixlake.storage.lake_files import LakeFiles

E = TypeVar("E", bound=Expression)

# The names that an attribute cannot have. No view shows `place`, and an attribute may hide one of `LAST_COLUMNS`.
_TAKEN = {*schemas.PUBLIC_STAGE_COLUMNS, *schemas.JUDGED_COLUMNS, *schemas.PLAN.names, "text_hash"}
_TAKEN -= {"place", *schemas.LAST_COLUMNS}


@dataclass
class Declarations:
    columns: list[Attribute] = field(default_factory=list)  # of the `[[attribute]]`s, in order
    conditions: list[Attribute] = field(default_factory=list)  # of the exclusions' `where`s and of the filters


def declarations(recipe: Recipe, lake: LakeFiles, models: Mapping[str, Trained], lister: Lister) -> Declarations:
    """The recipe's attributes, exclusion conditions and filters. Raises UsageError for one that cannot work.

    `models` has the classifiers that have been trained, by name.
    """
    columns: list[Attribute] = []
    for entry in recipe.attributes:
        if entry.name.lower() in _TAKEN:
            raise UsageError(f"{entry.title} has the name of a column of the views", "give it another")
        if isinstance(entry, ByExamples):
            columns.append(Learned(models.get(entry.name), name=entry.name, sources=entry.sources))
        else:
            columns.append(_attribute(entry, columns, recipe, lake, lister))
    caught = [
        _expression(ExcludeCondition, each.where, columns, exclude=each.name, sources=each.sources)
        for each in recipe.excludes
        if each.where
    ]
    rejected = [
        _expression(FilterCondition, each.keep, columns, filter=each.name, sources=each.sources)
        for each in recipe.filters
    ]
    return Declarations(columns, [*caught, *rejected])


def _expression(kind: type[E], sql: str, offered: list[Attribute], **fields: Any) -> E:
    attribute = kind(sql=sql, inputs=tuple(each for each in offered if each.name.lower() in names_in(sql)), **fields)
    attribute.bind(offered)
    return attribute


def _attribute(entry: Declared, earlier: list[Attribute], recipe: Recipe, lake: LakeFiles, lister: Lister) -> Attribute:
    origin = recipe.origin
    shared: dict[str, Any] = {"name": entry.name, "sources": entry.sources}
    match entry:
        case BuiltIn(use="quality"):
            return Quality(**shared)
        case BuiltIn(model=model):
            return Language(model_file(model, origin, lake.digests) if model else None, **shared)
        case ByClassifier():
            return FastText(model_file(entry.fasttext, origin, lake.digests), entry.label, **shared)
        case BySql():
            return _expression(SqlColumn, entry.sql, earlier, **shared)
        case ByFunction():
            known = [*schemas.PUBLIC_STAGE_COLUMNS, *(each.name for each in earlier)]
            if name := next((name for name in entry.columns if name not in known), None):
                raise UsageError(f'{entry.title}: there is no column "{name}"', suggestion(name, known))
            inputs = tuple(each for each in earlier if each.name in entry.columns)
            return PythonFunction(function_of(entry, origin), entry.columns, entry.version, inputs=inputs, **shared)
    assert isinstance(entry, ByTable)
    return external_table(entry, recipe, lake, lister)


def external_table(entry: ByTable, recipe: Recipe, lake: LakeFiles, lister: Lister) -> ExternalTable:
    if recipe.origin.is_pulled:
        return ExternalTable(
            entry, recipe.origin.pins.get(entry.title, ""), None, name=entry.name, sources=entry.sources
        )
    try:
        files = lister(entry).files
    except SourceError as error:
        raise SourceError(*entry.labelled(error.args)) from None
    digest = digest_of([file_read(lake, file).digest for file in files])
    return ExternalTable(entry, digest, files, name=entry.name, sources=entry.sources)


def table_pins(columns: Sequence[Attribute]) -> dict[str, str]:
    return {each.title: each.digest for each in columns if isinstance(each, ExternalTable)}
