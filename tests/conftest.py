import pytest

from mixlake.recipe.model import DEFAULT_TOKENIZER


@pytest.fixture(scope="session", autouse=True)
def _own_environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MIXLAKE_LAKE", raising=False)
        yield


@pytest.fixture(scope="session")
def tokenizer_path():
    """The default tokenizer as a local file, with its config beside it."""
    from running import hub_tokenizer

    return hub_tokenizer(DEFAULT_TOKENIZER)
