"""Run mixlake as users do."""

import functools
import json
import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, "-m", "mixlake"]
SHARED = Path(__file__).parents[2] / "shared"  # optional real text and awkward files, beside the checkout


@functools.cache
def hub_tokenizer(model):
    """A real tokenizer's file, downloaded once into the Hub's cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in ("config.json", "tokenizer_config.json", "tokenizer.json"):
        cached = try_to_load_from_cache(model, name)
        path = cached if isinstance(cached, str) else hf_hub_download(model, name)
    return Path(path)


def mixlake(*arguments, cwd=None, code=0, **options):
    """Run the command in a process of its own, and check its exit code and that it shows no traceback."""
    result = subprocess.run([*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == code, result.stderr
    return result


def mixlake_json(*arguments, **options):
    return json.loads(mixlake(*arguments, "--json", **options).stdout)
