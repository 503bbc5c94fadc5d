"""What every command shares: `--json`, the progress display, and the common options."""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mixlake.cli import completing
from mixlake.cli.terminal import Display
from mixlake.messages.progress import Event
from mixlake.storage.folders import lake_folder, local_path
from mixlake.workers.startup import import_arrow_alone

if TYPE_CHECKING:
    from mixlake import Lake

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class WrittenPath(click.Path):
    """A place that mixlake writes to, which cannot be a URL."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        local_path(value, param.opts[0] if param else "the path")
        return super().convert(value, param, ctx)


PATH = click.Path(path_type=Path)
OUT_FOLDER = WrittenPath(path_type=Path)
OUT_FILE = WrittenPath(dir_okay=False, readable=False, path_type=Path)


@dataclass(frozen=True)
class Outcome:
    """A command's result: `data` is printed with `--json`, and `show` is called without it."""

    data: Mapping[str, Any] = field(default_factory=dict)
    show: Callable[[], None] = lambda: None
    exit_code: int = 0


def options(*decorators: Decorator) -> Decorator:
    """Several of click's decorators as one."""
    return lambda function: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


lake_option = click.option(
    "--lake", type=OUT_FOLDER, default=lake_folder, metavar="DIR", help="Default: $MIXLAKE_LAKE, or ./lake."
)
ref_option = click.option(
    "--mix",
    metavar="REF",
    shell_complete=completing.mixes,
    help="A mix's name, NAME~1, a snapshot's id or an export's folder or URL. Default: the mix last built.",
)
memory_option = click.option("--memory", metavar="SIZE", help="For all processes together: 1GB or more.")
resource_options = options(
    click.option("--workers", type=int, metavar="N", help="Default: the cores that this process may use."),
    memory_option,
)


def open_lake(display: Callable[[Event], None], arguments: dict[str, Any]) -> "Lake":
    """The `Lake` for a command's `arguments`. The options that its constructor takes are removed from them."""
    from mixlake import Lake

    running = {name: arguments.pop(name, None) for name in ("workers", "memory", "scheduler")}
    return Lake(arguments.pop("lake"), progress=display, **running)


def _early_worker(arguments: dict[str, Any]) -> AbstractContextManager[None]:
    """Start one staging worker now, on a core that would be idle during this process's imports."""
    from mixlake.workers.processes import spare_children
    from mixlake.workers.resources import Resources

    wanted = Resources.resolve(arguments["workers"], arguments["memory"]).processes > 1 and not arguments["scheduler"]
    return spare_children(int(wanted), "mixlake.stage.task")


def command(
    name: str | None = None, *, arrow: bool = True, stages: bool = False
) -> Callable[[Callable[..., Outcome]], click.Command]:
    """Make a command of a function that takes the progress callback, then its options, and returns an `Outcome`.

    Commands import the library inside their function, which keeps `--help` quick. With `arrow`, Arrow is first imported
    without pandas; with `stages`, a worker is started early.
    """

    def decorate(function: Callable[..., Outcome]) -> click.Command:
        @functools.wraps(function)
        def callback(as_json: bool, **arguments: Any) -> tuple[Outcome, bool]:
            with _early_worker(arguments) if stages else nullcontext():
                if arrow:
                    import_arrow_alone()
                with closing(Display()) as display:
                    return function(display, **arguments), as_json

        made = click.command(name or function.__name__)(callback)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."))
        return made

    return decorate
