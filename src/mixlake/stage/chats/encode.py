"""The step that tokenises chats. None is cut or split."""

from typing import Any

import numpy as np
import pyarrow as pa

from mixlake.catalog.schemas import EXTRA_COLUMNS
from mixlake.stage.chats.batch import Chats
from mixlake.stage.chats.tokens import ChatTokenizer, Marked, Tokenised
from mixlake.stage.documents import Documents
from mixlake.stage.encode import store_tokens
from mixlake.text.tokenizer import Tokenizer


def encode_chats(documents: Documents, tokenizer: Tokenizer | ChatTokenizer, id_type: type[np.integer]) -> None:
    """Add the tokens, the mask and the turns, and drop the chats that have too few tokens or too many."""
    chats, count, most = documents.chats, documents.count, documents.source.clean.max_tokens
    assert chats
    if isinstance(tokenizer, ChatTokenizer):
        found = tokenizer.encode(_marked(documents, chats, tokenizer))
    else:
        ids, lengths = tokenizer.encode([documents.texts[row] for row in np.flatnonzero(documents.passing)], id_type)
        found = Tokenised(ids, lengths, [[0, length] for length in lengths.tolist()], [None] * len(lengths))
    tokenised, n_tokens = documents.passing.copy(), np.zeros(count, np.int64)
    rows = np.flatnonzero(tokenised).tolist()
    n_tokens[rows] = found.lengths
    store_tokens(documents, tokenised, found.ids, n_tokens)
    for row in np.flatnonzero(documents.passing & (n_tokens > most)).tolist() if most else ():
        documents.drop(row, "too_long", f"max_tokens = {most}")

    own: dict[str, list[Any]] = {
        "n_loss_tokens": [sum(edges[1::2]) - sum(edges[::2]) for edges in found.loss],
        "loss_tokens": found.loss,
        "last_id": found.last_ids,
        "loss_chars": [chats.renderings[row].loss for row in rows],
        "turn_chars": [chats.renderings[row].turns for row in rows],
        "turn_roles": [" ".join([each["role"] for each in chats.chats[row].messages]) for row in rows],
    }
    places = pa.array(np.cumsum(tokenised) - 1, mask=~tokenised)
    documents.columns |= {name: pa.array(values, EXTRA_COLUMNS[name]).take(places) for name, values in own.items()}
    documents.columns |= {
        "dialogue": documents.prose.take(pa.array(np.arange(count), mask=~documents.passing)),
        "split_hash": pa.array(documents.hashes, mask=documents.textless()),
        "truncated": np.zeros(count, bool),
        "cut_signature": pa.nulls(count, EXTRA_COLUMNS["cut_signature"]),
        "cut_chars": np.zeros(count, np.int64),
    }


def _marked(documents: Documents, chats: Chats, tokenizer: ChatTokenizer) -> list[Marked]:
    """The passing chats. One that spells a special token is rendered again, with a stand-in for that token."""
    rows = np.flatnonzero(documents.passing).tolist()
    marked = {row: Marked(documents.texts[row], chats.renderings[row].loss, {}) for row in rows}
    searched = () if documents.source.clean.special_tokens else rows
    escaped = {row: found for row in searched if (found := tokenizer.escaped(chats.json[row]))}
    renderings = chats.rendered({row: json for row, (json, _) in escaped.items()})
    for (row, (_, stand_ins)), rendering in zip(escaped.items(), renderings, strict=True):
        marked[row] = Marked(rendering.text, rendering.loss, stand_ins)
        if rendering.text.translate(stand_ins) != documents.texts[row]:
            documents.drop(row, "unreadable", "the template acts on a special token in a message; see special_tokens")
            del marked[row]
    return list(marked.values())
