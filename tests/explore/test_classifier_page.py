"""A classifier's page shows its quality and the words that weigh most."""

from explored_lake import reading
from making import build, documents, write_jsonl


def test_labels_and_their_words_are_shown_as_text(tmp_path):
    rows = [
        {"text": f"{row['text']} {'Albatross ' * 5 if at % 2 else 'Chimney ' * 5}", "y": "<b>sea" if at % 2 else "home"}
        for at, row in enumerate(documents(40))
    ]
    write_jsonl(tmp_path / "examples.jsonl", rows)
    attribute = {"name": "topic", "use": "classifier", "path": "examples.jsonl", "column": "y"}
    with reading(build(tmp_path, {"web": {"rows": rows}}, attribute=[attribute])) as reader:
        page = reader.get("attributes/topic.label")
    assert "&lt;b&gt;sea</bdi>:</b> <bdi>albatross</bdi>" in page and "home</bdi>:</b> <bdi>chimney</bdi>" in page
    assert "accuracy is 1.000" in page
