"""Real TARs of real WAV files, with their sidecars."""

import io
import random
import tarfile
import wave

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

RATE = 8000


def tone(frames, hertz):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, RATE, frames, "NONE", ""))
        file.writeframes((9000 * np.sin(2 * np.pi * hertz * np.arange(frames) / RATE)).astype("<i2").tobytes())
    return buffer.getvalue()


def rows_of(prefix, count):
    rng = random.Random(prefix)
    return [
        {
            "uid": f"{prefix}-{number}" + "-größe" * 20 * (number % 5 == 1),
            "source": rng.choice(["radio", "radio", "books"]),
            "language": ["en", "de"][number % 2],
            "origin": ["real", "synthetic"][number // 2 % 2],
            "valence": rng.choice([None, float("nan"), *(rng.gauss(3, 2) for _ in range(6))]),
            "arousal": rng.gauss(0, 0.01),
            "seconds": rng.choice([125, 234, 250, 1000]) / RATE,  # 234 frames fill a TAR block exactly
        }
        for number in range(count)
    ]


def write_pair(folder, name, rows, format=tarfile.PAX_FORMAT, members=None):
    """Write a sidecar and its TAR, and return the audio by uid. `members` overrides the rows that the TAR holds."""
    sidecar, path = folder / "meta" / f"{name}.parquet", folder / "audio" / f"{name}.tar"
    for each in (sidecar, path):
        each.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), sidecar)
    audio = {}
    with tarfile.open(path, "w", format=format, pax_headers={"comment": "a global header"}) as tar:

        def add(name, data=b"", **fields):
            info = tarfile.TarInfo(name)
            for key, value in {"size": len(data), **fields}.items():
                setattr(info, key, value)
            tar.addfile(info, io.BytesIO(data))

        add("clips.wav", type=tarfile.DIRTYPE)
        for number, row in enumerate(rows if members is None else members):
            audio[row["uid"]] = tone(round(row["seconds"] * RATE), random.Random(row["uid"]).uniform(100, 900))
            add(f"clips/{'deep/' * 25 * (number % 3 == 0)}{row['uid']}.wav", audio[row["uid"]])
            add(f"clips/{row['uid']}.json", b"{}" * number)
        add("latest", type=tarfile.SYMTYPE, linkname="far/" * 40)
    return audio


def write_corpus(folder):
    audio = write_pair(folder, "train/000", rows_of("a", 12), tarfile.GNU_FORMAT)
    audio |= write_pair(folder, "train/001", rows_of("b", 9))
    audio |= write_pair(folder, "more/000", rows_of("c", 5))
    audio |= write_pair(folder, "test/000", rows_of("d", 16), tarfile.GNU_FORMAT)
    return audio | write_pair(folder, "test/001", rows_of("e", 21))
