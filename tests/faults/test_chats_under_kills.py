"""Staging chats, and writing masks and packed rows, killed at their renames."""

import itertools
import signal

import pytest
from abuse import Site
from chatting import END, chats, source
from making import documents, write_recipe


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"format": "hf", "pack": 256}, {"format": "bin", "eos": END}])
def test_a_killed_build_of_chats_ends_with_the_same_bytes(tmp_path, options):
    sources = {"sft": source(tmp_path, chats(80)), "web": {"rows": documents(40)}}
    recipe = write_recipe(tmp_path, sources, mix={"shard_tokens": 6000, "val_stride": 10})
    expected = Site(tmp_path / "whole", recipe).build(**options)
    flags = [each for key, value in options.items() for each in (f"--{key}", value)]
    for count in itertools.count(1, 3):
        site = Site(tmp_path / str(count), recipe)
        command = ["build", recipe, "--out", site.out, "--workers", 1, *flags]
        code = site.run(at="/parts/|/out/", count=count, command=command)
        assert code in (0, -signal.SIGKILL), site.log
        assert site.build(**options) == expected and site.litter() == []
        if code == 0:
            break
    assert count > 6
