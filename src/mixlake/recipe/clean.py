"""The keys of `[clean]`, which a source may also set for itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from mixlake.recipe import fields
from mixlake.recipe.fields import choice, count, flag, number, or_false, setting, text, texts
from mixlake.recipe.origin import function_spec
from mixlake.recipe.quality_rules import RULE_SETS

EDITS = ("c4_lines", "c4_punctuation", "emails", "ips")  # each has its function in stage/edit.py


def _edit(value: Any) -> str | dict[str, Any]:
    if not isinstance(value, Mapping):
        return value if value in EDITS else function_spec(value)
    if set(value) != {"python", "version"}:
        raise ValueError('{ python = "file.py:function", version = 2 }')
    return {"python": function_spec(value["python"]), "version": fields.version(value["version"])}


def _edits(value: Any) -> tuple[str | dict[str, Any], ...]:
    try:
        return tuple(map(_edit, value if isinstance(value, list | tuple) else [value]))
    except ValueError as error:
        raise ValueError(f"a list of {', '.join(EDITS)} and functions, as {error}") from None


def _rule_sets(value: Any) -> tuple[str, ...]:
    wanted = {choice(*RULE_SETS)(name) for name in texts(value)}
    return tuple(name for name in RULE_SETS if name in wanted)


def _rule_limits(value: Any) -> dict[str, float | bool]:
    fields.check_keys(value, [rule for rules in RULE_SETS.values() for rule in rules], "quality_limits")
    return {rule: or_false(number(0))(limit) for rule, limit in sorted(value.items())}


@dataclass(frozen=True, kw_only=True)
class Clean:
    """How a source's text is extracted, edited, gated and truncated. docs/recipe.md describes each key."""

    extract: str | Literal[False] | None = setting(or_false(choice("resiliparse", "trafilatura")), None)
    edit: tuple[str | dict[str, Any], ...] = setting(_edits, ())
    whitespace: str = setting(choice("keep", "collapse"), "keep")
    min_chars: int = setting(count(), 1)
    max_chars: int = setting(count(), 100_000)
    min_tokens: int = setting(count(), 1)
    max_tokens: int = setting(count(), 16_384)
    long: str = setting(choice("cut", "split"), "split")
    special_tokens: bool = setting(flag, False)
    english: bool = setting(flag, False)
    language: tuple[str, ...] = setting(texts, ())
    min_language_score: float = setting(number(0, 1), 0.65)
    language_model: str | None = setting(text, None)
    quality: tuple[str, ...] = setting(_rule_sets, ())
    quality_limits: Mapping[str, float | bool] | None = setting(_rule_limits, None)

    @property
    def edits(self) -> list[tuple[str, object]]:
        """Each edit's name or function, with its version if it has one."""
        return [(each, None) if isinstance(each, str) else (each["python"], each["version"]) for each in self.edit]

    @property
    def functions(self) -> tuple[str, ...]:
        """The edits that are users' functions."""
        return tuple(spec for spec, _ in self.edits if spec not in EDITS)

    @property
    def models(self) -> tuple[str, ...]:
        """The model files that staging needs."""
        return (self.language_model,) if self.language and self.language_model else ()

    @property
    def rules(self) -> dict[str, float]:
        """The quality rules in force with their thresholds, in the order in which they are tried."""
        limits = self.quality_limits or {}
        rules = {rule: limits.get(rule, limit) for name in self.quality for rule, limit in RULE_SETS[name].items()}
        return {rule: limit for rule, limit in rules.items() if limit is not False}
