"""The sample that a classifier learns against has the rows as the stage has them."""

import chatting
import pytest
from making import open_lake, rows, write_recipe

from mixlake import Recipe, UsageError
from mixlake.attributes.learning.samples import Draw, drawn
from mixlake.inputs.find.locate import local_files, read_options
from mixlake.stage.tools import Tools

CHATS = [
    {"messages": [chatting.turn(each["role"], each["content"] + " \n") for each in chat["messages"]]}
    for chat in chatting.chats(5)
]


def sample_of(recipe):
    [source] = Recipe.load(recipe).sources
    [file] = local_files(source, recipe.parent)
    return drawn(Draw(source, Tools.of(source), file, read_options(source, 1 << 30), 10, 1 << 20, 100))


def test_a_collapsed_chat_has_the_hash_that_chooses_its_fold_when_it_is_scored(tmp_path):
    recipe = write_recipe(tmp_path, {"chat": chatting.source(tmp_path, CHATS, whitespace="collapse")})
    (lake := open_lake(tmp_path)).stage(recipe)
    assert sorted((each.hash,) for each in sample_of(recipe)) == rows(lake, "SELECT hash FROM kept ORDER BY hash")


def test_a_template_that_is_refused_gives_the_error_that_staging_gives(tmp_path):
    recipe = write_recipe(tmp_path, {"chat": chatting.source(tmp_path, CHATS, "{{ messages.__class__.__mro__ }}")})
    with pytest.raises(UsageError, match='source "chat"'):
        sample_of(recipe)
