"""The files that a recipe's entries stand for now. A command lists each entry once, whoever asks."""

from enum import IntEnum

from mixlake.errors import SourceError, UsageError
from mixlake.inputs.find.locate import Listing, is_local, locate
from mixlake.messages.progress import Progress
from mixlake.recipe.location import Location
from mixlake.recipe.model import Exclude, Recipe, Source
from mixlake.stage.identity import list_source


class Reach(IntEnum):
    """How far a command looks for changes. Each level has all that the one before it has."""

    RECIPE = 0  # the recipe and the local files that it names, apart from the sources
    SOURCES = 1  # the local sources, and the lake's own tables
    LISTS = 2  # the remote exclusion lists
    URLS = 3  # the sources that are URLs. A Hub dataset stays at its commit


class Survey:
    def __init__(self, recipe: Recipe, reach: Reach, progress: Progress) -> None:
        self.recipe, self.reach, self._progress = recipe, reach, progress
        self._found: dict[tuple[type, str], Listing | SourceError | UsageError] = {}

    def listing(self, entry: Location, commit: str | None = None) -> Listing:
        """The entry's files; those of a Hub dataset at the `commit` that the first caller gave."""
        if (key := (type(entry), entry.name)) not in self._found:
            try:
                self._found[key] = (
                    list_source(entry, self.recipe, commit, self._progress)
                    if isinstance(entry, Source)
                    else locate(entry, self.recipe.folder, self._progress, commit)
                )
            except (SourceError, UsageError) as error:
                self._found[key] = error
        if isinstance(found := self._found[key], Exception):
            raise found
        return found

    def sees(self, entry: Location) -> bool:
        """Whether the entry is within reach, or has been listed anyway."""
        if (type(entry), entry.name) in self._found:
            return True
        if isinstance(entry, Source):
            return bool(entry.path) and self.reach >= (Reach.SOURCES if is_local(entry) else Reach.URLS)
        return is_local(entry) or (isinstance(entry, Exclude) and self.reach >= Reach.LISTS)
