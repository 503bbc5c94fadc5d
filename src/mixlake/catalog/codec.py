"""The catalog as bytes, with its checksum and its format version."""

import hashlib

import msgspec

from mixlake.catalog.legacy.upgrade import decode_older
from mixlake.catalog.model import FORMAT_VERSION, Catalog
from mixlake.catalog.retention import files_named_in
from mixlake.errors import DamageError, UsageError, first_line
from mixlake.storage.folders import CATALOG, CATALOG_BACKUP
from mixlake.storage.lake_files import OWN_PATH, TOKENIZER, LakeFiles
from mixlake.storage.versions import refuse_newer


class _Envelope(msgspec.Struct):
    format_version: int
    checksum: str = ""


def encode_catalog(catalog: Catalog) -> bytes:
    """The catalog as JSON, with the sha256 of the rest of it in `checksum`."""
    body = msgspec.json.encode(msgspec.structs.replace(catalog, checksum=""))
    return msgspec.json.format(body.replace(b'""', b'"%s"' % hashlib.sha256(body).hexdigest().encode(), 1), indent=1)


def decode_catalog(data: bytes, origin: str, lake: LakeFiles | None = None) -> Catalog:
    """Parse a catalog. Raises ValueError if the bytes are not a valid one; `origin` names it in other errors.

    One of an earlier format comes in today's records.
    """
    envelope = msgspec.json.decode(data, type=_Envelope)
    refuse_newer(origin, envelope.format_version, FORMAT_VERSION)
    body = msgspec.json.format(data, indent=-1).replace(envelope.checksum.encode(), b"", 1)
    if hashlib.sha256(body).hexdigest() != envelope.checksum:
        raise ValueError("its checksum does not match")
    try:
        if is_old := envelope.format_version < FORMAT_VERSION:
            catalog = decode_older(data, envelope.format_version, lake)
        else:
            catalog = msgspec.json.decode(data, type=Catalog)
    except msgspec.ValidationError as error:
        if "unknown field" not in str(error):
            raise
        raise UsageError(f"{origin} was written by a newer mixlake: {error}", "upgrade mixlake") from None
    if not all(
        OWN_PATH.fullmatch(each.path) or (is_old and each.path == TOKENIZER) for each in files_named_in(catalog)
    ):
        raise ValueError("it lists a file that is not a lake's")
    return catalog


def load_catalog(lake: LakeFiles) -> Catalog | None:
    """The lake's catalog, or None if it has none yet."""
    if (found := lake.read_catalog()) is None:
        return None
    path, data = found
    try:
        return decode_catalog(data, f"the lake {lake}", lake)
    except (ValueError, RecursionError) as error:
        has_copy = path.name == CATALOG and path.with_name(CATALOG_BACKUP).exists()
        raise DamageError(
            f"the catalog {path} is damaged: {first_line(error)}",
            f"delete it, and mixlake goes on from its copy in {CATALOG_BACKUP}"
            if has_copy
            else "delete it and build again",
        ) from None
