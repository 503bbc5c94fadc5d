import pytest

from mixlake.workers.startup import tune_process

tune_process()


@pytest.fixture(scope="session", autouse=True)
def _own_environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MIXLAKE_LAKE", raising=False)
        yield


@pytest.fixture(scope="session")
def tokenizer_path():
    """The tokenizer that `write_recipe` names, with its config beside it."""
    from making import tiny_tokenizer

    return tiny_tokenizer()


@pytest.fixture(scope="session")
def real_tokenizer():
    """The default tokenizer as a local file."""
    from running import hub_tokenizer

    from mixlake.recipe.model import DEFAULT_TOKENIZER

    return hub_tokenizer(DEFAULT_TOKENIZER)


@pytest.fixture
def tokenised(monkeypatch):
    """Every text that this process tokenises from now on."""
    from mixlake.text.tokenizer import Tokenizer

    texts, encode = [], Tokenizer.encode

    def recording(self, new, *rest, **options):
        texts.extend(new)
        return encode(self, new, *rest, **options)

    monkeypatch.setattr(Tokenizer, "encode", recording)
    return texts


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Runs the first release's own command, as `running.mixlake` runs today's."""
    from running import released_command

    return released_command(tmp_path_factory.mktemp("release"))
