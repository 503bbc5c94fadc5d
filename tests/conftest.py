import pytest

from mixlake.workers.startup import tune_process

tune_process()


def pytest_addoption(parser):
    parser.addoption("--third", type=int, metavar="N", help="of the slow tests, run only every third, from number N")


def pytest_collection_modifyitems(config, items):
    if (third := config.getoption("third")) is not None:
        slow = [item for item in items if item.get_closest_marker("slow")]
        left_out = set(slow) - set(slow[third % 3 :: 3])
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def _own_environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MIXLAKE_LAKE", raising=False)
        patch.setattr("os.fsync", lambda _: None)  # only a power cut could tell, and a killed process cannot
        # A test that names a bucket without starting a server for it must not reach beyond this machine.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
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


@pytest.fixture
def small_units(monkeypatch):
    """A file of 25 kB then gives several stage files."""
    for name, value in (
        ("stage.scheduler._LARGEST_TASK", 5000),
        ("stage.stager.SMALLEST_READ", 1000),
        ("stage.reader.SMALLEST_READ", 1000),
        ("stage.batch._FULL_BATCH_BYTES", 1),
        ("inputs.formats.streams._CHUNK", 4000),
        ("inputs.formats.streams._HEAD", 2000),
    ):
        monkeypatch.setattr(f"mixlake.{name}", value)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Runs the first release's own command, as `running.mixlake` runs today's."""
    from running import released_command

    return released_command(tmp_path_factory.mktemp("release"))


@pytest.fixture
def made(tmp_path):
    """Builds `tmp_path`'s lake from these tables, with a tiny tokenizer."""
    from making import build, documents, write_tokenizer

    tokenizer = str(write_tokenizer(tmp_path))

    def make(sources=None, options=None, **tables):
        sources = sources or {"web": {"rows": [row | {"id": f"k{at}"} for at, row in enumerate(documents(40), 1)]}}
        return build(tmp_path, sources, options, **{"tokenizer": tokenizer, "mix": {"val_stride": 0}} | tables)

    return make
