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
        # The seconds of --sec-per-source are for reading alone.
        for stager in () if job.overrides.sec_per_source else stagers:
            own = [each for each in early if each.is_for(stager.source.name)]
            ready = [each.prepared(context) for each in own] if stager.wanted_bytes() else []
            stager.scoring = partial(WhileStaging, job.lake, ready) if ready else None

    def collected(self) -> dict[str, AttributeFiles]:
        """What the catalog should record, by key, for the attributes that have new values since the last call."""
        changed = {}
        for stager in self._stagers:
            for key, entry in stager.values:
                changed[key] = self._files[key] = self._files[key].extended(self._lake, [entry])
            stager.values.clear()
        return changed
