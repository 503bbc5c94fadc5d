import shutil

import pytest
from abuse import Site, write_corpus


@pytest.fixture(scope="session")
def undisturbed_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    site = Site(folder, write_corpus(folder / "inputs"))
    assert site.run() == 0, site.log
    assert len(site.parts()) >= 3
    return site


@pytest.fixture(scope="session")
def undisturbed(undisturbed_site):
    """The export's bytes and the views' digests after a build that nothing interrupted."""
    return undisturbed_site.result()


@pytest.fixture
def new_site(tmp_path, undisturbed_site):
    return lambda name: Site(tmp_path / str(name), undisturbed_site.recipe)


@pytest.fixture
def site(new_site):
    return new_site("site")


@pytest.fixture
def built(site, undisturbed_site):
    """A site with a finished lake, but no export."""
    shutil.copytree(undisturbed_site.path, site.path)
    return site
