"""The entry point: finds the command, and turns its result or its error into output and an exit code."""

import json
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import click

from mixlake import __version__
from mixlake.errors import MixlakeError, UsageError, machine_errors, suggestion
from mixlake.text.controls import harmless
from mixlake.workers.signals import watch_signals
from mixlake.workers.startup import tune_process

# Each command's module in this package, under its heading in `--help`.
SECTIONS = {
    "Build a mix": {"demo": "starting", "init": "starting", "build": "building", "verify": "verifying"},
    "Take one step at a time": {"stage": "building", "plan": "building", "export": "building"},
    "See what happened": {
        "status": "querying",
        "sql": "querying",
        "why": "explaining",
        "explore": "exploring",
        "report": "explaining",
        "diff": "comparing",
    },
    "Keep and share a lake": {
        "mixes": "comparing",
        "gc": "building",
        "push": "sharing",
        "pull": "sharing",
        "publish": "sharing",
        "cache": "caching",
    },
    "Arrays, for data that is not text": {"pack": "arrays", "index-tars": "arrays"},
}
COMMANDS = {name: module for section in SECTIONS.values() for name, module in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in SECTIONS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(heading):
                formatter.write_dl([(f"{name:<10}", each.get_short_help_str(200)) for name, each in commands.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise UsageError(f'there is no command "{cmd_name}"', suggestion(cmd_name, COMMANDS))
        return getattr(import_module(f"mixlake.cli.{COMMANDS[cmd_name]}"), cmd_name.replace("-", "_"))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="mixlake %(version)s")
def mixlake() -> None:
    """Turn text into token shards for pre-training, and account for every row on the way."""


class _Stopped(BaseException):
    """A signal asked the command to stop. Click would swallow a KeyboardInterrupt."""


_signals: list[int] = []  # those received


def _stop(number: int, _: object) -> NoReturn:
    _signals.append(number)
    raise _Stopped


def _run_command(arguments: list[str]) -> Any:
    """Run a command. After a signal this raises `_Stopped`, whatever an interrupted library made of that."""
    try:
        result = mixlake.main(arguments, "mixlake", standalone_mode=False)
    except Exception:
        if not _signals:
            raise
    if _signals:
        raise _Stopped
    return result


def main(arguments: list[str]) -> int:
    """Run the command line `arguments` in this process, and return the exit code."""
    wants_json = "--json" in arguments
    try:
        with machine_errors(Path.cwd()):
            result = _run_command(arguments)
            if not isinstance(result, tuple):  # --help or --version
                return 0
            outcome, as_json = result
            if as_json:
                _print_json({"ok": not outcome.exit_code, "error": None, **outcome.data})
            else:
                outcome.show()
            sys.stdout.flush()
            return outcome.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message(), file=sys.stderr)
        return 2
    except click.ClickException as error:
        way_out = f"see `{' '.join(['mixlake', *(word for word in arguments[:1] if word in COMMANDS)])} --help`"
        return _fail(2, f"{error.format_message()}\n  {way_out}", wants_json)
    except MixlakeError as error:
        return _fail(error.exit_code, str(error), wants_json)
    except (_Stopped, KeyboardInterrupt):
        code = 128 + (_signals[0] if _signals else signal.SIGINT)
        restarts = arguments[:1] in (["pack"], ["index-tars"])
        again = "run the same command again"
        way_out = again if restarts else f"finished work is kept: {again} to resume"
        return _fail(code, f"interrupted\n  {way_out}", wants_json)
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        return 128 + signal.SIGPIPE


def _fail(code: int, message: str, as_json: bool) -> int:
    print(f"error: {harmless(message)}", file=sys.stderr)
    if as_json:
        _print_json({"ok": False, "error": {"code": code, "message": message}})
    return code


def _print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, default=str))


def run() -> NoReturn:
    """The `mixlake` program: sets the process up, runs the command and exits."""
    tune_process()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    watch_signals()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = main(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)  # every file is already whole or temporary, so no thread is worth waiting for
