"""Time `mixlake --help` and a small query beside the interpreter's own start."""

import sys

from harness import MIXLAKE, report, timed, workspace

RUNS = 15


def main() -> None:
    with workspace() as folder:
        timed(*MIXLAKE, "demo", cwd=folder)
        for arguments, base in ((["--help"], "pass"), (["sql", "FROM funnel"], "import duckdb, pyarrow")):
            pairs = [
                (timed(*MIXLAKE, *arguments, cwd=folder), timed(sys.executable, "-c", base).seconds)
                for _ in range(RUNS)
            ]
            report(" ".join(arguments), *zip(*pairs, strict=True), f"`python -c '{base}'`")


if __name__ == "__main__":
    main()
