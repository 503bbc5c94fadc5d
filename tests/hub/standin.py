"""A stand-in for the Hub's dataset API on loopback, for the real `huggingface_hub` and `datasets` clients.

with Hub(home) as hub:
    hub.commit("me/corpus", {"data/train.jsonl": b"..."})
    hub.fail(429, "/resolve/", times=2)
    subprocess.run(command, env=hub.environment())  # or, in this process: `with hub.in_process():`
    hub.sent("/resolve/")

It is as hard as the Hub is documented or reported to be. The resolver sends a large file's reader on to a file server,
with a signed link that expires and, if a range was asked for, serves only that range. Calls and commits have quotas,
and commits and folders a size. In the log and for `fail`, such a call has the path "/redirect", and the request to the
file server the file's own "/resolve/" path.
"""

import base64
import hashlib
import json
import math
import os
import re
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

TOKEN = "hf_dummyTokenOfTheStandIn"
_LARGE = (".parquet", ".arrow", ".bin", ".gz", ".zst", ".bz2", ".xz", ".npz")
_DATE = "2026-01-01T00:00:00.000Z"
_WINDOW = 300  # seconds, for the quotas of calls
_REPO = r"(?P<name>[\w.-]+/[\w.-]+?)"


class Blob:
    def __init__(self, path, data):
        self.data, self.sha256 = data, hashlib.sha256(data).hexdigest()
        self.oid = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        self.lfs = _is_large(path, len(data))
        self.etag = self.sha256 if self.lfs else self.oid


def _is_large(path, size):
    return size > 0 and (path.endswith(_LARGE) or size >= 10 << 20)


@dataclass
class Commit:
    sha: str
    title: str
    blobs: dict[str, Blob]
    changed: list[str]


@dataclass
class Repo:
    private: bool = False  # seen only with the token
    gated: bool = False  # listed for all, but read only with the token, and only if `granted`
    granted: bool = False
    writable: bool = True
    commits: list[Commit] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)
    aside: list[Commit] = field(default_factory=list)  # reached only through `tags`, which may name a whole ref

    @property
    def head(self):
        return self.commits[-1].sha

    @property
    def files(self):
        return {path: blob.data for path, blob in self.commits[-1].blobs.items()}

    def at(self, revision):
        sha = self.head if revision in (None, "main") else self.tags.get(revision, revision)
        for commit in self.commits + self.aside:
            if commit.sha == sha:
                return commit
        raise Refusal(404, "RevisionNotFound")


@dataclass
class Request:
    method: str
    path: str  # decoded, without the query
    range: tuple[int, int] | None = None  # of a file, with the end excluded
    status: int = 0
    received: int = 0
    sent: int = 0  # bytes of the body that were written
    fault: object = None


@dataclass
class Link:
    blob: Blob
    expires: float
    range: str | None
    is_refused_once: bool


@dataclass
class Fault:
    kind: object
    pattern: str
    method: str | None
    times: float
    skip: int
    every: int
    seconds: float
    seen: int = 0
    fired: int = 0


class Refusal(Exception):
    def __init__(self, status, code="", message="", headers=None):
        self.status, self.code, self.message = status, code, message or code or f"status {status}"
        self.headers = {"X-Error-Code": code, "X-Error-Message": self.message} if headers is None else headers


class Hub:
    """`latency` is in seconds a request, `speed` in bytes a second on each connection; both may change at any time."""

    def __init__(self, home, latency=0.0, speed=None, page_size=50):
        self.home, self.latency, self.speed, self.page_size = Path(home), latency, speed, page_size
        self.repos, self.log, self.faults, self.objects = {}, [], [], {}
        self.may_create, self.xet_refusal = True, "this stand-in has no Xet store"
        self.quotas = {"resolvers": 3000, "api": 1000}  # calls in five minutes
        self.commits_an_hour, self.folder_limit, self.link_seconds = 128, 10_000, 3600
        self.refuses_links_once = False
        self.skipped = 0  # seconds by which its clock is ahead: a test adds to it instead of waiting
        self.resolved = Counter()  # the resolver's calls, by the file's path
        self.links, self.spent = {}, {"resolvers": [], "api": [], "commits": []}
        self.lock, self.closing = threading.RLock(), threading.Event()
        self._servers = [_Server(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.file_server = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)

    def __enter__(self):
        for server in self._servers:
            server.hub, server.serves_files = self, server is self._servers[1]
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def now(self):
        return time.monotonic() + self.skipped

    def spend(self, kind, quota, window):
        """Count a call. Gives the calls that its window has left, or -1, and the seconds until the next window."""
        spent = self.spent[kind]
        if spent and self.now() >= spent[0] + window:
            spent.clear()
        spent.append(self.now())
        return max(-1, quota - len(spent)), math.ceil(spent[0] + window - self.now())

    def convert(self, name, files):
        """Give the repo these files, and no others, under refs/convert/parquet."""
        repo = self.repos.get(name) or self.create(name)
        blobs = {path: Blob(path, data) for path, data in files.items()}
        repo.aside.append(Commit(os.urandom(20).hex(), "Convert to Parquet", blobs, sorted(files)))
        repo.tags["refs/convert/parquet"] = repo.aside[-1].sha
        return repo.aside[-1].sha

    def everything_in(self, name):
        """Each path and content that any commit of the repo has, and the uploads that none has."""
        repo = self.repos[name]
        found = {
            blob.sha256: (path, blob.data) for each in repo.commits + repo.aside for path, blob in each.blobs.items()
        }
        uploads = {oid: (f"upload/{oid}", data) for (owner, oid), data in self.objects.items() if owner == name}
        return list((uploads | found).values())

    def create(self, name, **settings):
        """A repo with the first commit that the Hub gives it. `settings` are the fields of `Repo`."""
        self.repos[name] = Repo(**settings)
        self.commit(name, {".gitattributes": "*.parquet filter=lfs diff=lfs merge=lfs -text\n"}, "initial commit")
        return self.repos[name]

    def commit(self, name, files, title="Add files"):
        """Add a commit, and give its id. Each file is bytes, text, a Path, or None to delete it."""
        with self.lock:
            repo = self.repos.get(name) or self.create(name)
            blobs = dict(repo.commits[-1].blobs) if repo.commits else {}
            for path, data in files.items():
                if data is None:
                    del blobs[path]
                else:
                    data = data.read_bytes() if isinstance(data, Path) else data
                    blobs[path] = Blob(path, data.encode() if isinstance(data, str) else data)
            repo.commits.append(Commit(os.urandom(20).hex(), title, blobs, sorted(files)))
            return repo.head

    def fail(self, kind, pattern="", *, method=None, times=1, skip=0, every=1, seconds=0):
        """Spoil requests whose path has `pattern`: after the first `skip`, one in `every`, `times` times (or inf).

        kind        the request
        429, 503…   gets this status; a 429 has a Retry-After of `seconds`
        "drop"      is not carried out, and its connection is closed
        "landed"    is carried out, but gets a 504
        "unheard"   is carried out, but its connection is closed after `seconds` with no answer
        "cut"       gets half of its body
        "stall"     gets half of its body, and the rest after `seconds`
        "corrupt"   gets a body with one byte changed
        a function  is served as usual, once the function has been called

        The result counts how often it `fired`.
        """
        self.faults.append(Fault(kind, pattern, method, times, skip, every, seconds))
        return self.faults[-1]

    def requests(self, pattern="", method=None):
        return [each for each in list(self.log) if method in (None, each.method) and re.search(pattern, each.path)]

    def sent(self, pattern=""):
        return sum(request.sent for request in self.requests(pattern))

    def variables(self, token=TOKEN):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(self.home),
            "HF_HUB_CACHE": str(self.home / "hub"),
            "HF_DATASETS_CACHE": str(self.home / "datasets"),
            "HF_TOKEN": token or "",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def environment(self, token=TOKEN):
        """For a subprocess. With `token=None` it is not logged in."""
        return os.environ | self.variables(token)

    @contextmanager
    def in_process(self, token=TOKEN):
        """Point this process, and those that it starts, here. Both clients read their settings once, at import."""
        import datasets.config
        import huggingface_hub.hf_api
        from huggingface_hub import HfFileSystem, constants

        template = self.url + "/{repo_id}/resolve/{revision}/{filename}"
        with ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, self.variables(token)))
            for owner, name, value in (
                (constants, "ENDPOINT", self.url),
                (constants, "HUGGINGFACE_CO_URL_TEMPLATE", template),
                (constants, "HF_HOME", str(self.home)),
                (constants, "HF_HUB_CACHE", str(self.home / "hub")),
                (constants, "HF_TOKEN_PATH", str(self.home / "token")),
                (constants, "HF_HUB_OFFLINE", False),
                (constants, "HF_HUB_DISABLE_XET", True),
                (constants, "HF_HUB_DISABLE_TELEMETRY", True),
                (huggingface_hub.hf_api.api, "endpoint", self.url),
                (datasets.config, "HF_ENDPOINT", self.url),
                (datasets.config, "HF_HUB_OFFLINE", False),
                (datasets.config, "HF_DATASETS_CACHE", self.home / "datasets"),
                (datasets.config, "DOWNLOADED_DATASETS_PATH", self.home / "datasets" / "downloads"),
                (datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False),
                (datasets.config, "USE_PARQUET_EXPORT", False),  # it asks another host, whatever the endpoint
            ):
                stack.enter_context(mock.patch.object(owner, name, value))
            stack.callback(HfFileSystem.clear_instance_cache)
            HfFileSystem.clear_instance_cache()
            yield self

    def fault_for(self, request):
        with self.lock:
            for fault in self.faults:
                if fault.method in (None, request.method) and re.search(fault.pattern, request.path):
                    fault.seen += 1
                    due = fault.seen > fault.skip and (fault.seen - fault.skip - 1) % fault.every == 0
                    if due and fault.fired < fault.times:
                        fault.fired += 1
                        return fault
        return None


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients do hang up, and get killed
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        self.hub, url = self.server.hub, urlsplit(self.path)
        self.query, self.body = parse_qs(url.query), self.read_body()
        self.entry = Request(self.command, unquote(url.path), received=len(self.body))
        if not self.server.serves_files and self.is_for_large_file(url.path):
            self.entry.path = "/redirect"
        self.hub.log.append(self.entry)
        fault = self.hub.fault_for(self.entry)
        kind = self.entry.fault = fault and fault.kind
        time.sleep(self.hub.latency)
        if callable(kind):
            kind()
        if kind == "drop" or self.hub.closing.is_set():
            self.close_connection = True
        elif isinstance(kind, int):
            self.answer(kind, {"error": "injected"}, {"Retry-After": fault.seconds} if kind == 429 else {})
        else:
            answer = self.route(url.path)
            if kind == "unheard":
                self.hub.closing.wait(fault.seconds)
                self.close_connection = True
            else:
                self.answer(*((504, {"error": "timed out"}, {}) if kind == "landed" else answer), fault)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline() or b"0", 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def is_for_large_file(self, path):
        with suppress(Refusal, KeyError, AttributeError):
            name, revision, file = map(unquote, re.fullmatch(_RESOLVE, path).groups())
            return self.hub.repos[name].at(revision).blobs[file].lfs
        return False

    def route(self, path):
        limits = {}
        try:
            for methods, pattern, action in (
                [("GET HEAD", _RESOLVE, _Handler.follow)] if self.server.serves_files else _ROUTES
            ):
                if self.command in methods and (match := re.fullmatch(pattern, path)):
                    with self.hub.lock:
                        limits = self.count_call(path)
                        result = action(
                            self, **{key: text and unquote(text) for key, text in match.groupdict().items()}
                        )
                    status, body, headers = result if isinstance(result, tuple) else (200, result, {})
                    return status, body, headers | limits
            raise Refusal(404, "RepoNotFound")
        except Refusal as refusal:
            body = {"error": refusal.message, "errors": [{"message": refusal.message}], "url": self.hub.url + "/a/b"}
            return refusal.status, body, refusal.headers | limits

    def count_call(self, path):
        """The headers that announce the quota. Its 429 has no Retry-After."""
        if self.server.serves_files or path.startswith("/upload/"):
            return {}
        kind = "resolvers" if re.fullmatch(_RESOLVE, path) else "api"
        left, seconds = self.hub.spend(kind, self.hub.quotas[kind], _WINDOW)
        headers = {
            "RateLimit": f'"{kind}";r={max(left, 0)};t={seconds}',
            "RateLimit-Policy": f'"fixed window";"{kind}";q={self.hub.quotas[kind]};w={_WINDOW}',
        }
        if left < 0:
            raise Refusal(429, message=f"you have used your quota of {kind}", headers=headers)
        return headers

    def answer(self, status, body, headers, fault=None):
        kind = fault and fault.kind
        body = memoryview(body if isinstance(body, bytes | memoryview) else json.dumps(body).encode())
        self.entry.status = status
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        half = len(body) // 2
        if kind == "corrupt" and body:
            body = memoryview(bytes(body[:half]) + bytes([body[half] ^ 1]) + bytes(body[half + 1 :]))
        if kind in ("cut", "stall"):
            self.write(body[:half])
            body = body[half:]
            if kind == "cut" or self.hub.closing.wait(fault.seconds):
                self.close_connection = True
                return
        self.write(body)

    def write(self, body):
        started = time.monotonic()
        for start in range(0, len(body), 1 << 15):
            chunk = body[start : start + (1 << 15)]
            if self.hub.speed:
                time.sleep(max(0, started + (start + len(chunk)) / self.hub.speed - time.monotonic()))
            self.entry.sent += len(chunk)  # first, so that a client that has its answer finds it counted
            self.wfile.write(chunk)

    @property
    def logged_in(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def repo(self, name, to="list"):
        repo = self.hub.repos.get(name)
        if repo is None or (repo.private and not self.logged_in):
            raise Refusal(404 if self.logged_in else 401, "RepoNotFound")
        if to != "list" and repo.gated and not (self.logged_in and repo.granted):
            raise Refusal(403 if self.logged_in else 401, "GatedRepo")
        if to == "write" and not (self.logged_in and repo.writable):
            raise Refusal(403 if self.logged_in else 401, message="you must use a write token")
        return repo

    def info(self, name, revision):
        repo = self.repo(name)
        commit = repo.at(revision)
        info = {"id": name, "sha": commit.sha, "private": repo.private, "gated": repo.gated and "manual", "tags": []}
        card = _card_data(commit.blobs["README.md"].data.decode()) if "README.md" in commit.blobs else None
        siblings = [{"rfilename": path} for path in sorted(commit.blobs)]
        return info | {"lastModified": _DATE, "siblings": siblings} | ({"cardData": card} if card else {})

    def auth_check(self, name, write):
        self.repo(name, "write" if write else "read")
        return {}

    def history(self, name, revision):
        repo = self.repo(name)
        line = repo.commits if repo.at(revision) in repo.commits else repo.aside
        commits = line[line.index(repo.at(revision)) :: -1]
        return [{"id": each.sha, "title": each.title, "message": "", "authors": [], "date": _DATE} for each in commits]

    def refs(self, name):
        repo = self.repo(name)
        refs = {"refs/heads/main": repo.head} | {
            tag if "/" in tag else f"refs/tags/{tag}": sha for tag, sha in repo.tags.items()
        }
        kinds = {"branches": "heads", "tags": "tags", "converts": "convert", "pullRequests": "pr"}
        return {
            key: [
                {"name": ref.split("/")[2], "ref": ref, "targetCommit": sha}
                for ref, sha in refs.items()
                if ref.split("/")[1] == kind
            ]
            for key, kind in kinds.items()
        }

    def squash(self, name):
        """A tag keeps the history that leads to it. The other files go at once; the Hub takes its time."""
        repo = self.repo(name, "write")
        tagged = [at + 1 for at, commit in enumerate(repo.commits) if commit.sha in repo.tags.values()]
        repo.aside += repo.commits[: max(tagged, default=0)]
        blobs = repo.commits[-1].blobs
        repo.commits = [Commit(os.urandom(20).hex(), json.loads(self.body)["message"], blobs, sorted(blobs))]
        held = {blob.sha256 for commit in repo.commits + repo.aside for blob in commit.blobs.values()}
        self.hub.objects = {key: data for key, data in self.hub.objects.items() if key[0] != name or key[1] in held}
        return {"commitId": repo.head}

    def tree(self, name, revision, folder):
        prefix = f"{folder.strip('/')}/" if folder else ""
        recursive = self.query.get("recursive", [""])[0].lower() in ("true", "1")
        entries = _entries(self.repo(name).at(revision))
        below = [path for path in entries if path.startswith(prefix) and (recursive or "/" not in path[len(prefix) :])]
        if prefix and not below:
            raise Refusal(404, "EntryNotFound")
        start = int(self.query.get("cursor", [0])[0])
        end = start + self.hub.page_size
        link = f'<{self.hub.url}{urlsplit(self.path).path}?recursive={recursive}&cursor={end}>; rel="next"'
        return 200, [entries[path] for path in below[start:end]], {"Link": link} if end < len(below) else {}

    def paths_info(self, name, revision):
        entries = _entries(self.repo(name).at(revision))
        return [entries[path] for path in parse_qs(self.body.decode()).get("paths", []) if path in entries]

    def resolve(self, name, revision, path):
        commit = self.repo(name, "read").at(revision)
        if (blob := commit.blobs.get(path)) is None:
            return 404, {"error": "Entry not found"}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit.sha}
        self.hub.resolved[path] += 1
        headers = {"X-Repo-Commit": commit.sha, "Accept-Ranges": "bytes"}
        if not blob.lfs:
            return self.content(blob, headers)
        signature = os.urandom(12).hex()
        expires = self.hub.now() + self.hub.link_seconds
        self.hub.links[signature] = Link(blob, expires, self.headers.get("Range"), self.hub.refuses_links_once)
        link = f"{self.hub.file_server}{urlsplit(self.path).path}?Signature={signature}"
        return (
            302,
            b"",
            headers | {"Location": link, "X-Linked-Etag": f'"{blob.etag}"', "X-Linked-Size": len(blob.data)},
        )

    def follow(self, **_):
        """The file server. Like S3, it refuses a token beside a signature, and its refusals repeat the signature."""
        signature = self.query.get("Signature", [""])[0]
        link, problem = self.hub.links.get(signature), None
        if link is None or "Authorization" in self.headers:
            problem = "Only one auth mechanism allowed"
        elif self.hub.now() >= link.expires:
            problem = "Request has expired"
        elif link.range not in (None, self.headers.get("Range")):
            problem = "The range is not the one that was signed"
        elif link.is_refused_once:
            link.is_refused_once, problem = False, "Access Denied"
        if problem:
            return 403, f"<Error><Message>{problem}</Message><Signature>{signature}</Signature></Error>".encode(), {}
        return self.content(link.blob, {"Accept-Ranges": "bytes"})

    def content(self, blob, headers):
        size, status, headers["ETag"] = len(blob.data), 200, f'"{blob.etag}"'
        start, end = 0, size
        if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            first, last = wanted.groups()
            start = int(first) if first else max(0, size - int(last))
            end = min(size, int(last) + 1) if first and last else size
            if start >= size:
                return 416, b"", {"Content-Range": f"bytes */{size}"}
            status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{size}"
        self.entry.range = (start, end)
        return status, memoryview(blob.data)[start:end], headers

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization'] or 'me'}/{asked['name']}"
        if not (self.logged_in and self.hub.may_create):
            raise Refusal(403 if self.logged_in else 401, message="you may not create a dataset here")
        if name in self.hub.repos:
            return 409, {"error": "it exists", "url": f"{self.hub.url}/datasets/{name}"}, {}
        self.hub.create(name, private=bool(asked.get("private")) or asked.get("visibility") == "private")
        return {"url": f"{self.hub.url}/datasets/{name}"}

    def validate(self):
        try:
            _card_data(json.loads(self.body)["content"])
        except yaml.YAMLError:
            raise Refusal(400, message="invalid YAML") from None
        return {"errors": [], "warnings": []}

    def preupload(self, name, revision):
        blobs, files = self.repo(name, "write").at(revision).blobs, json.loads(self.body)["files"]
        for file in files:
            file["uploadMode"] = "lfs" if _is_large(file["path"], file["size"]) else "regular"
            file["shouldIgnore"], file["oid"] = False, blobs[file["path"]].etag if file["path"] in blobs else None
        return {"files": files}

    def xet_token(self, name):
        self.repo(name, "write")
        raise Refusal(403, message=self.hub.xet_refusal)

    def batch(self, name):
        self.repo(name, "write")
        objects = json.loads(self.body)["objects"]
        for each in objects:
            if (name, each["oid"]) not in self.hub.objects:
                each["actions"] = {"upload": {"href": f"{self.hub.url}/upload/{name}/{each['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def upload(self, name, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise Refusal(400, message="the content does not match its checksum")
        self.hub.objects[name, oid] = self.body
        return {}

    def commit(self, name):
        repo, files = self.repo(name, "write"), {}
        header, *lines = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", repo.head) != repo.head:
            raise Refusal(412, message="A commit has happened since. Please refresh and try again.")
        if len(lines) >= 100:
            raise Refusal(413, message="too many files in one commit")
        for line in lines:
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile" and (name, value["oid"]) in self.hub.objects:
                files[value["path"]] = self.hub.objects[name, value["oid"]]
            elif kind == "deletedFile" and value["path"] in repo.commits[-1].blobs:
                files[value["path"]] = None
            else:
                raise Refusal(404, "EntryNotFound", "A file with this name doesn't exist")
        paths = {*repo.commits[-1].blobs, *files} - {path for path, data in files.items() if data is None}
        for folder, count in Counter(path.rpartition("/")[0] for path in paths).items():
            if count > self.hub.folder_limit:
                raise Refusal(400, message=f"too many files per directory. Offending directories: /{folder}/")
        left, seconds = self.hub.spend("commits", self.hub.commits_an_hour, 3600)
        if left < 0:
            wait = "about 1 hour" if seconds > 2700 else f"{math.ceil(seconds / 60)} minutes"
            said = f"You have exceeded the rate limit for repository commits. You can retry this action in {wait}."
            raise Refusal(429, message=said, headers={})
        sha = self.hub.commit(name, files, header["value"]["summary"])
        return {"commitOid": sha, "commitUrl": f"{self.hub.url}/datasets/{name}/commit/{sha}"}


def _card_data(text):
    front = re.match(r"---\n(.*?)\n---", text, re.DOTALL)
    return front and yaml.safe_load(front[1])


def _entries(commit):
    entries = {}
    for path, blob in commit.blobs.items():
        entries[path] = {"type": "file", "path": path, "size": len(blob.data), "oid": blob.oid}
        if blob.lfs:
            entries[path]["lfs"] = {"oid": blob.sha256, "size": len(blob.data), "pointerSize": 130}
        while path := path.rpartition("/")[0]:
            entries[path] = {"type": "directory", "path": path, "size": 0, "oid": commit.sha}
    return dict(sorted(entries.items()))


_RESOLVE = f"/datasets/{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)"
_API = f"/api/datasets/{_REPO}"
_ROUTES = [
    ("POST", "/api/repos/create", _Handler.create),
    ("POST", "/api/validate-yaml", _Handler.validate),
    ("GET", _API + "(?:/revision/(?P<revision>.+))?", _Handler.info),
    ("GET", _API + "/auth-check(?P<write>/write)?", _Handler.auth_check),
    ("GET", _API + "/commits/(?P<revision>[^/]+)", _Handler.history),
    ("GET", _API + "/tree/(?P<revision>[^/]+)(?:/(?P<folder>.*))?", _Handler.tree),
    ("POST", _API + "/paths-info/(?P<revision>[^/]+)", _Handler.paths_info),
    ("POST", _API + "/preupload/(?P<revision>[^/]+)", _Handler.preupload),
    ("POST", _API + "/commit/main", _Handler.commit),
    ("GET", _API + "/xet-write-token/main", _Handler.xet_token),
    ("GET", _API + "/refs", _Handler.refs),
    ("POST", _API + "/super-squash/main", _Handler.squash),
    ("GET HEAD", _RESOLVE, _Handler.resolve),
    ("POST", rf"/datasets/{_REPO}\.git/info/lfs/objects/batch", _Handler.batch),
    ("PUT", f"/upload/{_REPO}/(?P<oid>[0-9a-f]+)", _Handler.upload),
]
