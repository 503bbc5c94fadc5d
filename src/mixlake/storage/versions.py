"""Refuse what a later release has stored. Everything that mixlake stores carries a format version."""

from mixlake import __version__
from mixlake.errors import UsageError


def refuse_newer(thing: object, version: object, newest: int) -> None:
    if isinstance(version, int) and version > newest:
        raise UsageError(
            f"{thing} has format version {version}, which is newer than mixlake {__version__} can read"
            f" (up to {newest})",
            "upgrade mixlake",
        )
