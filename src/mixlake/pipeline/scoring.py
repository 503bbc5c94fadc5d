"""Have the staging tasks work out the built-in attributes, so that the stage's text need not be read again for them."""

from collections.abc import Sequence
from functools import partial

from mixlake.attributes.protocol import Attribute, Context
from mixlake.attributes.task import WhileStaging
from mixlake.catalog.model import AttributeFiles, Catalog
from mixlake.pipeline.job import Job
from mixlake.stage.stager import Stager


class EarlyScores:
    """The values of one round of staging. Whatever is not worked out here is left to the usual pass over the stage."""

    def __init__(self, job: Job, catalog: Catalog, attributes: Sequence[Attribute], stagers: Sequence[Stager]) -> None:
        self._lake, self._stagers = job.lake, stagers
        self._files = {each.key: catalog.attributes.get(each.key, AttributeFiles()) for each in attributes}
        # A costly value that the lake may have for the same text is looked up instead, which needs the whole stage.
        early = [
            each for each in attributes if each.is_built_in and not (each.is_costly and self._files[each.key].count)
        ]
        context = Context(job.lake, (), job.scratch, job.workers.resources, job.progress)
        ready = [each.prepared(context) for each in early] if any(each.wanted_bytes() for each in stagers) else []
        for stager in stagers:
            own = [each for each in ready if each.sources is None or stager.source.name in each.sources]
            stager.scoring = partial(WhileStaging, job.lake, own) if own else None

    def collected(self) -> dict[str, AttributeFiles]:
        """What the catalog should record, by key, for the attributes that have new values since the last call."""
        changed = {}
        for stager in self._stagers:
            for key, entry in stager.values:
                changed[key] = self._files[key] = self._files[key].extended(self._lake, [entry])
            stager.values.clear()
        return changed
