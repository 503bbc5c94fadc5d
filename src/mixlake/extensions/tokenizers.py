"""Fetch a tokenizer's bytes, from a path or the Hub, with the EOS that its own config names."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mixlake.errors import SourceError, first_line
from mixlake.extensions.models import refuse_lfs_pointer
from mixlake.recipe.paths import OTHER_TOKENIZER_FILES, local_tokenizer


@dataclass(frozen=True)
class FetchedTokenizer:
    definition: bytes
    commit: str | None
    config: Callable[[str], Path | None]  # finds a file that lies beside the definition

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.definition).hexdigest()

    def eos_named(self) -> list[str | int]:
        """What its configs call EOS, best first. The ids in config.json count only if the others name no token."""
        named = [*self._eos_in("tokenizer_config.json"), *self._eos_in("special_tokens_map.json")]
        return list(dict.fromkeys(named or self._eos_in("config.json")))

    def eos_by_config(self) -> dict[str, list[str | int]]:
        """What each config calls EOS, for telling that they disagree. One that cannot be fetched is left out."""
        named = {}
        for name in ("tokenizer_config.json", "special_tokens_map.json", "config.json"):
            with suppress(SourceError):
                named[name] = self._eos_in(name)
        return named

    def _eos_in(self, name: str) -> list[str | int]:
        if name == "config.json":
            ids = self.settings(name).get("eos_token_id")
            return [each for each in (ids if isinstance(ids, list) else [ids]) if type(each) is int]
        return [] if (token := self._token_in(name, "eos_token")) is None else [token]

    def _token_in(self, config: str, key: str) -> str | None:
        """A config gives a token as its spelling, or as an object with that under `content`."""
        token = self.settings(config).get(key)
        token = token.get("content") if isinstance(token, dict) else token
        return token if isinstance(token, str) else None

    def token_names(self) -> dict[str, str]:
        """How the configs spell `bos_token`, `eos_token` and the like, which chat templates use."""
        names: dict[str, str] = {}
        for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"):
            for config in ("tokenizer_config.json", "special_tokens_map.json"):
                if (token := self._token_in(config, f"{kind}_token")) is not None:
                    names.setdefault(f"{kind}_token", token)
        if "eos_token" not in names:  # GPT-2's configs give only ids
            added = {each["id"]: each["content"] for each in json.loads(self.definition).get("added_tokens", ())}
            ids = {f"{kind}_token": self.settings("config.json").get(f"{kind}_token_id") for kind in ("bos", "eos")}
            names = {name: added[id] for name, id in ids.items() if type(id) is int and id in added} | names
        return names

    def settings(self, name: str) -> dict[str, Any]:
        """The keys of one of its configs; none if there is no such file."""
        if path := self.config(name):
            refuse_lfs_pointer(path)
        try:
            settings = json.loads(path.read_bytes()) if path else {}
        except ValueError:
            return {}
        return settings if isinstance(settings, dict) else {}


def fetch_tokenizer(name: str, folder: Path, commit: str | None = None, setting: str = "tokenizer") -> FetchedTokenizer:
    """`name` is a Hub model, or a path from `folder`. `setting` is where the user gave it."""
    path = local_tokenizer(name, folder)
    if path is None:
        return _from_hub(name, commit, setting)
    model = path if path.is_dir() else path.parent
    others = [file for file in OTHER_TOKENIZER_FILES if (model / file).exists()]
    if path.is_dir() or (others and path.name == "tokenizer.json" and not path.exists()):
        raise SourceError(
            f"the folder {model} has no tokenizer.json" + (f", only {', '.join(others)}" if others else ""),
            "transformers writes one: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
            f"or set {setting} to a Hub model that has one",
        )
    try:
        refuse_lfs_pointer(path)
        definition = path.read_bytes()
    except OSError as error:
        raise SourceError(
            f"cannot read the tokenizer {path}: {first_line(error)}",
            f"set {setting} to a Hub model or to the path of a tokenizer.json, relative to {folder}",
        ) from None
    return FetchedTokenizer(definition, None, lambda file: found if (found := path.parent / file).is_file() else None)


def _from_hub(model: str, commit: str | None, setting: str) -> FetchedTokenizer:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        path = Path(hf_hub_download(model, "tokenizer.json", revision=commit))
    except Exception as error:  # the client lets its HTTP library's errors through
        raise SourceError(
            f'cannot get the tokenizer "{model}" from the Hub: {first_line(error)}',
            "check the name and the network; for a gated or private model, run `hf auth login` or set HF_TOKEN",
            f"or set {setting} to the path of a tokenizer.json",
        ) from None

    @cache
    def config(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(model, file, revision=path.parent.name))
        except RemoteEntryNotFoundError:
            return None
        except Exception as error:
            # Only the Hub's word that there is no such file means "none": a passing failure would be pinned for good.
            is_known_absent = try_to_load_from_cache(model, file, revision=path.parent.name) is not None
            # A mirror's 404 lacks the Hub's error code, so the client reports it as a failure to connect.
            answer = getattr(error.__cause__ or error, "response", None)
            if is_known_absent or (answer is not None and answer.status_code == 404) or constants.HF_HUB_OFFLINE:
                return None
            raise SourceError(
                f'cannot get {file} of the tokenizer "{model}" from the Hub: {first_line(error)}',
                "it may name the EOS token or hold the chat template; check the network, and run this again",
            ) from None

    return FetchedTokenizer(path.read_bytes(), path.parent.name, config)
