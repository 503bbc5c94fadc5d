"""What the planner must do, written the slow and obvious way. Nothing here imports mixlake.

A document is a dict with `source`, `rank`, `ordinal`, `hash`, `pieces` (their tokens) and whatever the pools read.
A pool's `where`, `order_by`, `by` and `repeat` are Python functions of it.
"""

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from fractions import Fraction


def mix64(x):
    for _ in range(2):
        x = ((x >> 32) * 2654435761) ^ ((x & 0xFFFFFFFF) * 4246822519)
    return x


def members(documents, pools):
    """Each pool's settings and documents, by its name."""
    found, free = {}, list(documents)
    for pool in pools:
        groups = defaultdict(list)
        for document in filter(pool.get("where", lambda _: True), free):
            if (value := pool["by"](document) if "by" in pool else "") is not None:
                groups[value].append(document)
        for value, group in sorted(groups.items()):
            if "top" in pool:
                room = Fraction(str(pool["top"])) * sum(sum(each["pieces"]) for each in group)
                scored = [each for each in group if pool["order_by"](each) is not None]
                scored.sort(key=lambda each: (-pool["order_by"](each), each["hash"], each["rank"], each["ordinal"]))
                before = itertools.accumulate((sum(each["pieces"]) for each in scored), initial=0)
                group = [each for each, earlier in zip(scored, before, strict=False) if earlier < room]
            if group:
                found[f"{pool['name']}/{value}" if "by" in pool else pool["name"]] = pool, group
            free = [each for each in free if each not in group]
    return found


def queue(name, pool, documents, seed, uses):
    """All that a pool may give, in order: `(document, piece, epoch)`."""
    limit, turns, copies = Fraction(str(pool.get("max_epochs", 1))), [], Counter()
    size = spent = 0
    for document in sorted(documents, key=lambda each: (each["rank"], each["ordinal"])):
        repeat, copy = pool.get("repeat", lambda _: 1)(document), copies[document["hash"]]
        copies[document["hash"]] += 1
        for piece, tokens in enumerate(document["pieces"]):
            used, size = uses[document["rank"], document["ordinal"], piece], size + tokens * repeat
            spent += tokens * min(max(used - math.floor(limit) * repeat, 0), repeat)
            for use in range(used, math.ceil(limit) * repeat):
                epoch, again = divmod(use, repeat)
                salt = int.from_bytes(hashlib.md5(f"{seed}:{name}:{epoch}".encode()).digest()[8:], "little")
                lot = mix64(document["hash"] ^ mix64(mix64(copy + (piece << 32))) ^ salt ^ mix64(mix64(mix64(again))))
                turns.append(((epoch, lot, document["rank"], document["ordinal"], piece), document, tokens))
    room = max(0, limit % 1 * size - spent)  # in the epoch that is allowed only in part
    for (epoch, *_, piece), document, tokens in sorted(turns, key=lambda turn: turn[0]):
        if epoch == math.floor(limit):
            if tokens / 2 > room:
                return
            room -= tokens
        yield document, piece, epoch


def dealt(uses, pooled):
    """The uses by rank, ordinal and piece. Those of a text are dealt out to its copies, one at a time."""
    copies, found = defaultdict(list), Counter()
    for _, documents in pooled.values():
        for each in documents:
            copies[each["hash"]].append((each["rank"], each["ordinal"]))
    for (hash, piece), count in uses.items():
        found.update((*copy, piece) for copy in itertools.islice(itertools.cycle(sorted(copies[hash])), count))
    return found


def shares(pooled, weights):
    found = {}
    for name, (pool, documents) in pooled.items():
        tokens = sum(sum(each["pieces"]) for each in documents)
        found[name] = tokens ** (1 / pool.get("temperature", 1))
    totals = Counter()
    for name, size in found.items():
        totals[pooled[name][0]["name"]] += size
    found = {
        name: weights.get(entry := pooled[name][0]["name"], 0) * size / totals[entry] for name, size in found.items()
    }
    return {name: weight / sum(found.values()) for name, weight in found.items() if weight}


def plan(documents, pools, phases, seed, uses):
    """Yield `(phase, pool, document, piece, epoch)` for the train stream. `uses` counts by hash and piece."""
    pooled = members(documents, pools)
    queues = {name: list(queue(name, *each, seed, dealt(uses, pooled))) for name, each in pooled.items()}
    for phase in phases:
        own = shares(pooled, phase.get("weights") or {pool["name"]: pool["weight"] for pool in pools})
        given = Counter()

        def due(name, own=own, given=given):
            document, piece, _ = queues[name][0]
            return (given[name] + document["pieces"][piece] / 2) / own[name]

        while given.total() < phase["tokens"] and (ready := [name for name in own if queues[name]]):
            name = min(ready, key=due)
            document, piece, epoch = queues[name].pop(0)
            given[name] += document["pieces"][piece]
            yield phase["name"], name, document, piece, epoch
