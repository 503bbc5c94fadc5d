"""URLs as `path`: web servers with and without ranges, and a real S3 server, all on loopback."""

import logging
import os
import pickle
import random
import re
import socket
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from making import build, contents
from remote_data import jsonl, jsonl_gz, parquet, records, result, save

from mixlake.errors import SourceError, StaleError, UsageError
from mixlake.inputs.find.locate import locate
from mixlake.inputs.remote import retries
from mixlake.inputs.remote.etags import part_sizes, stamp_in_bucket
from mixlake.messages.progress import Progress
from mixlake.recipe.model import Source

FILES = {
    "a.parquet": parquet(records(250, 1)),
    "deep/b c.jsonl.gz": jsonl_gz(records(100, 2)),
    "deep/d.csv": "text,id\n" + "".join(f"{row['text']},r{n}\n" for n, row in enumerate(records(20, 3))),
    "e.txt": records(1, 4)[0]["text"],
}
CLUTTER = {"README.md": "About", "_SUCCESS": "", "empty.jsonl": "", ".cache/x.jsonl": "{}"}


@pytest.fixture(autouse=True)
def _loopback(monkeypatch, tokenizer_path):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def from_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    return result(folder, path=str(save(folder / "in", FILES | CLUTTER)))


def files_at(*paths, **keys):
    return locate(Source(name="web", path=paths, **keys), Path(), Progress()).files


class Plain(SimpleHTTPRequestHandler):
    """Python's own file server, which ignores ranges."""

    def log_message(self, *_):
        pass


class Cutting(Plain):
    """The same, but every other answer for a data file breaks off."""

    def copyfile(self, source, output):
        data = source.read()
        count = self.server.seen[self.path] = self.server.seen.get(self.path, 0) + 1
        output.write(data[: len(data) // 2] if count % 2 == 0 and not self.path.endswith("/") else data)


class Signing(Plain):
    """Sends each request on to a link that serves ranges, and that expires after two uses."""

    def do_GET(self):
        path, _, signature = self.path.partition("?link=")
        self.server.seen[self.path] = self.server.seen.get(self.path, 0) + 1
        body, headers = b"", {}
        if not signature:
            status, headers = 302, {"Location": f"{path.partition('?')[0]}?link={os.urandom(4).hex()}"}
        elif self.server.seen[self.path] > 2:
            status = 403
        else:
            data = Path(self.translate_path(path)).read_bytes()
            start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            status, body = 206, data[start : last + 1]
            headers = {"Content-Range": f"bytes {start}-{last}/{len(data)}", "ETag": f'"{hash(data)}"'}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(folder, handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        server.seen = {}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("handler", [Cutting, Signing])
@pytest.mark.slow
def test_web_files_give_the_shards_of_the_disk(tmp_path, from_disk, handler):
    with serving(save(tmp_path / "in", FILES), handler) as url:
        assert result(tmp_path, path=[f"{url}/{name.replace(' ', '%20')}?key=1" for name in FILES]) == from_disk


def test_a_web_file_with_a_new_date_and_the_same_bytes_keeps_its_export(tmp_path):
    with serving(save(tmp_path / "in", FILES), Plain) as url:
        lake = build(tmp_path, {"web": {"path": f"{url}/a.parquet"}})
        before = contents(tmp_path / "out")
        os.utime(tmp_path / "in/a.parquet", (10**9, 10**9))
        assert lake.build(dry_run=True)["sources"][0]["files_to_read"] == 1
        lake.build(out=tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_a_folder_or_a_glob_is_found_through_index_pages(tmp_path):
    pytest.importorskip("aiohttp")
    with serving(save(tmp_path, {f"data/{name}": data for name, data in (FILES | CLUTTER).items()}), Plain) as url:
        assert [file.name for file in files_at(f"{url}/data/")] == list(FILES)
        assert [file.name for file in files_at(f"{url}/data/deep/*.gz")] == ["b c.jsonl.gz"]


@pytest.mark.parametrize("ending", ["", "/", "/**"])
def test_a_file_that_was_passed_over_is_named_without_its_url(tmp_path, ending):
    save(tmp_path, {"a.jsonl": jsonl(records(5)), "deep/README.md": "About"})
    warnings = []
    locate(Source(name="web", path=(f"file://{tmp_path}{ending}",)), Path(), Progress(warnings.append))
    assert "1 file by name or extension: deep/README.md;" in " ".join(event.text for event in warnings)


def test_urls_and_paths_can_be_listed_together(tmp_path, from_disk):
    local = save(tmp_path / "local", {name: data for name, data in FILES.items() if name != "e.txt"})
    with serving(save(tmp_path / "in", FILES), Signing) as url:
        assert result(tmp_path, path=[f"{url}/e.txt", str(local)]) == from_disk


def test_a_web_file_that_changes_is_refused_and_then_read_anew(tmp_path):
    with serving(save(tmp_path / "in", {"a.jsonl": jsonl(records(5))}), Signing) as url:
        assert len(result(tmp_path, path=f"{url}/a.jsonl")[1]) == 5
        [file] = files_at(f"{url}/a.jsonl")
        save(tmp_path / "in", {"a.jsonl": jsonl(records(7, 1))})
        with pytest.raises(SourceError, match="changed while it was being read"), file.open() as raw:
            raw.read()
        assert len(result(tmp_path, path=f"{url}/a.jsonl")[1]) == 7


def test_errors_name_the_url_but_not_its_secrets(tmp_path):
    with serving(tmp_path, Plain) as url, pytest.raises(SourceError, match=r"/a\.jsonl: .*404") as caught:
        files_at(f"{url}/a.jsonl?signature=secret".replace("://", "://me:secret@"))
    assert "secret" not in str(caught.value)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(SourceError, match=r"no connection.*3 attempts"):
            files_at(f"http://127.0.0.1:{deaf.getsockname()[1]}/a.jsonl")
    with pytest.raises(UsageError, match="nonsense"):
        files_at("nonsense://a/b.jsonl")


def test_a_missing_extra_is_named(monkeypatch):
    import fsspec

    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules[fsspec.get_filesystem_class.__module__]._registry, "s3", raising=False)
    with pytest.raises(SourceError, match=r"pip install 'mixlake\[s3\]'"):
        files_at("s3://corpus/a.jsonl")


def test_file_urls_are_read_like_paths(tmp_path, from_disk):
    assert result(tmp_path, path=f"file://{save(tmp_path / 'in', FILES | CLUTTER)}") == from_disk


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A client of an S3 server that holds the files in the bucket "corpus"."""
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    nowhere = str(tmp_path_factory.mktemp("aws") / "none")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": nowhere,
            "AWS_SHARED_CREDENTIALS_FILE": nowhere,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        client = s3fs.S3FileSystem(skip_instance_cache=True)
        client.mkdir("corpus")
        for name, data in (FILES | CLUTTER).items():
            client.pipe_file(f"corpus/web/{name}", data.encode() if isinstance(data, str) else data)
        yield client
        client.invalidate_cache()
        client.rm("corpus", recursive=True)  # moto's buckets outlive its server, and another module makes this one too
        s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_an_s3_folder_gives_the_shards_of_the_disk(s3, tmp_path, from_disk):
    assert result(tmp_path, path="s3://corpus/web") == from_disk


def test_files_that_move_to_a_bucket_are_not_tokenised_again(s3, tmp_path, from_disk, tokenised):
    assert result(tmp_path, path=str(save(tmp_path / "in", FILES))) == from_disk and len(tokenised) > 300
    tokenised.clear()
    assert result(tmp_path, path="s3://corpus/web") == from_disk
    assert [each for each in tokenised if "<|" not in each] == []


def test_files_that_move_from_a_bucket_are_not_tokenised_again(s3, tmp_path, from_disk, tokenised):
    assert result(tmp_path, path="s3://corpus/web") == from_disk and len(tokenised) > 300
    tokenised.clear()
    assert result(tmp_path, path=str(save(tmp_path / "in", FILES))) == from_disk
    assert [each for each in tokenised if "<|" not in each] == []
    changed = FILES["e.txt"][::-1]  # of the same size
    result(tmp_path, path=str(save(tmp_path / "in", {"e.txt": changed})))
    assert [each for each in tokenised if "<|" not in each] == [changed]


@pytest.mark.parametrize(("mib", "part_mib"), [(11, 5), (16, 8), (9, 8), (3, 8), (21, 7)])
def test_a_local_file_has_the_etag_of_its_upload_in_parts(s3, tmp_path, mib, part_mib):
    data, place = random.Random(mib).randbytes(mib << 20), {"Bucket": "corpus", "Key": "parts/a.parquet"}
    place["UploadId"] = s3.call_s3("create_multipart_upload", **place)["UploadId"]
    size, upload = part_mib << 20, partial(s3.call_s3, "upload_part", **place)
    parts = [
        {"PartNumber": n, "ETag": upload(PartNumber=n, Body=data[at : at + size])["ETag"]}
        for n, at in enumerate(range(0, len(data), size), 1)
    ]
    s3.call_s3("complete_multipart_upload", **place, MultipartUpload={"Parts": parts})
    [remote], [local] = files_at("s3://corpus/parts"), files_at(str(save(tmp_path, {"a.parquet": data})))
    assert remote.stamp in [stamp_in_bucket(local, size) for size in part_sizes(remote.stamp, remote.size)]


def test_a_build_that_would_replace_its_export_for_a_new_object_is_refused_before_reading_it(s3, tmp_path, tokenised):
    s3.pipe_file("corpus/daily/a.jsonl", jsonl(records(50)))
    lake = build(tmp_path, {"web": {"path": "s3://corpus/daily"}})
    s3.pipe_file("corpus/daily/b.jsonl", jsonl(records(50, 1)))
    tokenised.clear()
    assert lake.build(dry_run=True)["stale"] == ['the files of source "web" have changed']
    with pytest.raises(StaleError, match='holds another export: the files of source "web" have changed'):
        lake.build(out=tmp_path / "out")
    assert not tokenised


def test_s3_globs_and_files_are_named_as_on_a_disk(s3, tmp_path):
    save(tmp_path / "web", FILES | CLUTTER)
    for patterns in (["web/"], ["web/**/*.gz"], ["web/d*"], ["w?b/a.parquet"], ["web/deep/d.csv", "web/e.txt"]):
        remote = files_at(*(f"s3://corpus/{pattern}" for pattern in patterns))
        local = files_at(*(f"{tmp_path}/{pattern}" for pattern in patterns))
        assert [(file.name, file.size) for file in remote] == [(file.name, file.size) for file in local]
        assert b"dummy" not in pickle.dumps(remote)
    for url in ("s3://corpus/web/*.arrow", "s3://corpus/nothing", "s3://no-such-bucket/a.jsonl"):
        with pytest.raises(SourceError, match="correct path"):
            files_at(url)


def test_a_replaced_s3_object_is_noticed(s3, tmp_path):
    s3.pipe_file("corpus/news/a.jsonl", jsonl(records(5)))
    assert len(result(tmp_path, path="s3://corpus/news")[1]) == 5
    [file] = files_at("s3://corpus/news")
    s3.pipe_file("corpus/news/a.jsonl", jsonl(records(7, 1)))
    with pytest.raises(SourceError, match="changed while it was being read"):
        file.check_unchanged()
    assert len(result(tmp_path, path="s3://corpus/news")[1]) == 7
