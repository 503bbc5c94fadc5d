"""Run mixlake as users do."""

import functools
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "mixlake"]
SHARED = Path(__file__).parents[2] / "shared"  # optional real text and awkward files, beside the checkout
FIRST_RELEASE = "fbc9055"


@functools.cache
def hub_tokenizer(model):
    """A real tokenizer's file, downloaded once into the Hub's cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in ("config.json", "tokenizer_config.json", "tokenizer.json"):
        cached = try_to_load_from_cache(model, name)
        path = cached if isinstance(cached, str) else hf_hub_download(model, name)
    return Path(path)


@functools.cache
def _forker():
    command = [sys.executable, Path(__file__).with_name("forking.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def start(arguments, outputs, cwd=None, **fault):
    """Start a command that appends to the files `outputs`, and give its process id. See `forking.doom` for `fault`."""
    job = {"arguments": list(map(str, arguments)), "cwd": os.path.abspath(cwd or "."), "environment": dict(os.environ)}
    print(json.dumps(job | {"outputs": list(map(str, outputs)), "fault": fault}), file=_forker().stdin, flush=True)
    return next_status()


def next_status():
    """Wait until the command that `start` started stops or ends."""
    return int(_forker().stdout.readline())


def _forked(arguments, cwd):
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as error:
        start(arguments, [out.name, error.name], cwd)
        return subprocess.CompletedProcess(
            arguments, os.waitstatus_to_exitcode(next_status()), out.read(), error.read()
        )


def mixlake(*arguments, cwd=None, code=0, **options):
    """Run the command in a process of its own, and check its exit code and that it shows no traceback.

    With `options` for `subprocess.run`, that process is a new interpreter.
    """
    arguments = list(map(str, arguments))
    if options:
        result = subprocess.run([*COMMAND, *arguments], cwd=cwd, capture_output=True, text=True, **options)
    else:
        result = _forked(arguments, cwd)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == code, result.stderr
    return result


def mixlake_json(*arguments, **options):
    return json.loads(mixlake(*arguments, "--json", **options).stdout)


def released_command(folder):
    """Take the first release out of git into `folder`. Gives a function like `mixlake` that runs it."""
    command = ["git", "-C", Path(__file__).parents[1], "archive", FIRST_RELEASE, "src", "sql"]
    if not shutil.which("git") or (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("the first release is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return lambda *arguments, **options: mixlake(
        *arguments, env=os.environ | {"PYTHONPATH": str(folder / "src")}, **options
    )
