"""WARC files and archives on a disk, a web server and S3: under a budget, and across kills."""

import gzip
import signal

import pytest
from faults import abuse
from input_files import listed, response, tarred, zipped
from making import documents, rows, write_recipe, write_tokenizer
from remote_data import result, save
from test_remote_urls import Plain, Signing, _loopback, files_at, s3, serving  # noqa: F401

from mixlake.errors import SourceError

pytestmark = pytest.mark.slow

TEXTS = [each["text"] for each in documents(150, 5, (80, 120))]
PADDING = "<!--" + "-" * 30_000 + "-->"  # so that a few pages make several tasks
PAGES = [
    response(f"<html><body>{PADDING}<p>{text}</p></body></html>", url=f"http://site.example/{number}")
    for number, text in enumerate(TEXTS)
]
MEMBERS = {f"{number:03}.txt": text + " " * 30_000 for number, text in enumerate(TEXTS)}
FILES = {
    "a.warc.gz": b"".join(gzip.compress(page, 0) for page in PAGES),
    "b.tar.gz": gzip.compress(tarred(MEMBERS), 0),
    "c.zip": zipped(MEMBERS, 0),
}


@pytest.fixture(scope="module")
def places(tmp_path_factory, s3):  # noqa: F811
    folder = save(tmp_path_factory.mktemp("crawl"), FILES)
    s3.pipe({f"corpus/crawl/{name}": data for name, data in FILES.items()})
    with serving(folder, Signing) as ranges, serving(folder, Plain) as no_ranges:
        yield {"disk": str(folder), "web": ranges, "plain web": no_ranges, "s3": "s3://corpus/crawl"}


@pytest.mark.parametrize(
    ("name", "place"),
    [*(("a.warc.gz", place) for place in ("disk", "web", "plain web", "s3")), ("b.tar.gz", "web"), ("c.zip", "s3")],
)
def test_a_killed_build_under_a_budget_ends_as_one_from_the_disk(tmp_path, places, name, place):
    def site(label, where):
        write_tokenizer(tmp_path)
        source = {"path": f"{places[where]}/{name}", "tokens": 9000, "whitespace": "collapse"}
        recipe = write_recipe(tmp_path / label, {"web": source}, tokenizer=str(tmp_path / "tokenizer.json"))
        return abuse.Site(tmp_path / label, recipe)

    killed, calm = site("killed", place), site("calm", "disk")
    assert killed.run(at="/parts/", count=2) == -signal.SIGKILL, killed.log
    assert killed.run() == 0, killed.log
    shards, views = calm.build()
    assert killed.result()[1] == views
    assert all(killed.result()[0][path] == data for path, data in shards.items() if path.endswith(".bin"))
    texts = [text for (text,) in rows(killed.lake, "SELECT text FROM kept ORDER BY ordinal")]
    assert 40 < len(texts) < len(TEXTS)
    assert texts == [" ".join(text.split()) for text in TEXTS[: len(texts)]]
    assert killed.litter() == []


def test_a_webdataset_tar_on_the_hub(hub, tmp_path):
    members = {f"{number}.txt": text for number, text in enumerate(TEXTS[:3])} | {"0.json": "{}"}
    hub.commit("me/tars", {"train-0.tar": tarred(members)})
    _, fates = result(tmp_path, hub="me/tars")
    assert [(file, reason) for *_, file, _, reason in fates] == [(f"train-0.tar/{n}.txt", None) for n in range(3)]


@pytest.mark.parametrize("ending", ["", "/*.parquet"])
def test_a_delta_table_in_s3_is_refused_rather_than_read_with_its_deleted_rows(s3, ending):  # noqa: F811
    s3.pipe({"corpus/table/old.parquet": b"x", f"corpus/table/_delta_log/{0:020}.json": b"{}"})
    with pytest.raises(SourceError, match="Delta"):
        files_at(f"s3://corpus/table{ending}")


def test_what_a_source_tree_in_s3_hides_is_counted(s3, tmp_path):  # noqa: F811
    s3.pipe({f"corpus/tree/{name}": b"x" for name in ("README.md", "a.py", ".git/HEAD", ".git/refs/x", ".env")})
    files, [warning] = listed(tmp_path, "s3://corpus/tree", "text")
    assert [file.name for file in files] == ["README.md", "a.py"]
    assert "2 in all: .env, .git;" in warning
