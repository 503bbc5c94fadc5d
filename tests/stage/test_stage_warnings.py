"""Warnings about settings that do not suit a source's text."""

from making import build, documents, tables_of

from mixlake.stage.warnings import stage_warnings

GERMAN = "Jeden Abend stieg der Wärter die Treppe hinauf und zündete die Lampe an, bevor die Boote heimkamen. " * 5


def test_english_rules_on_another_language_and_spelt_special_tokens(tmp_path):
    chats = [{"text": f"<|im_start|>{row['text']}"} for row in documents(3)]
    sources = {
        "german": {"rows": [{"text": GERMAN}] * 3 + documents(1, 1, (60, 80)), "quality": ["gopher"]},
        "terse": {
            "rows": [{"text": "Every evening the keeper climbed the stairs and lit the lamp."}],
            "quality": ["gopher"],
        },
        "chat": {"rows": chats + documents(1, 2)},
        "meant": {"rows": chats, "special_tokens": True},
        "stray": {"rows": chats[:1] + documents(3, 3)},
    }
    lake = build(tmp_path, sources, mix={"val_stride": 0})
    tables, funnel = tables_of(lake.path), lake.sql("FROM funnel").to_pylist()
    german, chat = (
        warning
        for source in tables.recipe.sources
        for warning in stage_warnings(
            tables.lake,
            source,
            tables.parts[source.name],
            tables.tokenizer,
            {row["reason"]: row["documents"] for row in funnel if row["source"] == source.name},
        )
    )
    assert '"german": rules made for English drop 75%' in german and "(de); to keep them, set quality = []" in german
    assert '"chat": 3 of its 4 documents spell a special token, such as <|im_start|>' in chat
