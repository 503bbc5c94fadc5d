"""Time an export to a bucket against a local export followed by a plain copy of its files."""

import shutil
import statistics
import sys

from harness import MIXLAKE, distinct_copies, parser, read_corpus, report, timed, workspace, write_lines, write_recipe

from mixlake.storage.buckets import Bucket

_COPY = "import sys, fsspec; fs, at = fsspec.url_to_fs(sys.argv[2]); fs.put(sys.argv[1], at, recursive=True)"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("url", help="an empty folder in a bucket, which is emptied again after each run")
    options.add_argument("--megabytes", type=float, default=1000)
    options.add_argument("--shard-tokens", default="10M")
    options.add_argument("--formats", default="bin,megatron,jsonl")
    arguments = options.parse_args()
    if (bucket := Bucket(arguments.url)).names():
        raise SystemExit(f"{bucket.url} is not empty")
    with workspace() as folder:
        write_lines(folder / "text.jsonl", distinct_copies(read_corpus(arguments.corpus)[1], arguments.megabytes))
        more = f'[mix]\nshard_tokens = "{arguments.shard_tokens}"'
        recipe = write_recipe(folder / "recipe.toml", [{"name": "text", "path": "text.jsonl"}], more)
        timed(*MIXLAKE, "build", recipe, cwd=folder)
        for format in arguments.formats.split(","):
            export, local, copied, uploaded = [*MIXLAKE, "export", "--format", format, "--out"], [], [], []
            for _ in range(arguments.runs):
                local.append(timed(*export, "out", cwd=folder).seconds)
                copied.append(timed(sys.executable, "-c", _COPY, folder / "out", f"{bucket.url}/copy").seconds)
                uploaded.append(timed(*export, f"{bucket.url}/export", cwd=folder))
                size = sum(bucket.sizes("export").values())
                shutil.rmtree(folder / "out")
                for path in bucket.sizes():
                    bucket.remove(path)
            both = [own + copy for own, copy in zip(local, copied, strict=True)]
            label = f"{format}, {size / 1e6:.0f} MB, of which the copy takes {statistics.median(copied):.2f} s"
            report(label, uploaded, both, "a local export and a copy")


if __name__ == "__main__":
    main()
