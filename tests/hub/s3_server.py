"""moto's S3 on loopback, with a bucket of its own, and faults that a test can ask for."""

import functools
import logging
import os
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import boto3
from botocore.loaders import create_loader
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

KEY, SECRET = "AKIADUMMYOFTHETESTS", "dummy-secret-of-the-tests"
_one_loader = functools.cache(create_loader)  # each client would read the description of S3 again, for 0.2 s


@dataclass
class Fault:
    kind: object
    pattern: str
    times: float
    skip: int
    fired: int = 0


class S3:
    def __init__(self):
        self.bucket = f"lab-{os.urandom(4).hex()}"  # moto's buckets outlive its server
        self.url = f"s3://{self.bucket}/Lake"
        self.faults, self.log, self.honours_conditions = [], [], True
        self._moto, self._lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def fail(self, kind, pattern="", times=1, skip=0):
        """Spoil the requests whose "METHOD /path?query" has `pattern`.

        `kind` is a status and a code; "landed", which is carried out but gets a 504; or a function to call first.
        """
        self.faults.append(Fault(kind, pattern, times, skip))
        return self.faults[-1]

    def _fault_for(self, line):
        self.log.append(line)
        for fault in self.faults:
            if re.search(fault.pattern, line) and fault.fired < fault.times:
                fault.skip -= 1
                if fault.skip < 0:
                    fault.fired += 1
                    return fault.kind
        return None

    def __call__(self, environ, start_response):
        request = Request(environ, shallow=True)
        with self._lock:
            kind = self._fault_for(f"{request.method} {request.full_path}")
        if callable(kind):
            kind()
        if not self.honours_conditions:
            environ.pop("HTTP_IF_NONE_MATCH", None)
        if not isinstance(kind, tuple):
            with self._lock:  # moto's own look and write are two steps
                response = Response.from_app(self._moto, environ, buffered=True)
        if kind == "landed" or isinstance(kind, tuple):
            status, code = (504, "GatewayTimeout") if kind == "landed" else kind
            said = request.headers["Authorization"]  # as stores do
            response = Response(f"<Error><Code>{code}</Code><Message>{said}</Message></Error>", status)
        return response(environ, start_response)

    def objects(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return [each["Key"] for page in pages for each in page.get("Contents", ())]

    def everything(self):
        """The key and the content of every version of every object."""
        pages = self.client.get_paginator("list_object_versions").paginate(Bucket=self.bucket)
        found = [(each["Key"], each["VersionId"]) for page in pages for each in page.get("Versions", ())]
        get = self.client.get_object
        return [(key, get(Bucket=self.bucket, Key=key, VersionId=version)["Body"].read()) for key, version in found]

    def keep_versions(self):
        self.client.put_bucket_versioning(Bucket=self.bucket, VersioningConfiguration={"Status": "Enabled"})


@contextmanager
def serving():
    """An `S3`, with this process and its children pointed at it."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, s3 := S3(), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    try:
        with (
            mock.patch.dict(os.environ, variables, clear=True),
            mock.patch("botocore.session.create_loader", _one_loader),
        ):
            s3.client = boto3.Session().client("s3")
            s3.client.create_bucket(Bucket=s3.bucket)
            yield s3
    finally:
        server.shutdown()
        server.server_close()
