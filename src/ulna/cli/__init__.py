"""The `ulna` command. Each subcommand is the function of its own name, in the file of that name."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import typer

import ulna
from ulna.cli import terminal
from ulna.cli.flags import with_groups_spelled_out

COMMANDS = [
    "run",
    "chat",
    "exec",
    "explain",
    "bench",
    "devices",
    "profile",
    "compare",
    "tune",
    "quantize",
    "compile",
    "export",
    "batch",
]


def main(arguments: Sequence[str] | None = None) -> None:
    """Always ends by raising `SystemExit`."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    # Importing only the command that was asked for keeps start-up short.
    app = application([name for name in COMMANDS if [name] == arguments[:1]] or COMMANDS)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: terminal.note(f"warning: {message}")
        try:
            app(arguments, prog_name="ulna")
        except ulna.Error as error:
            terminal.note(f"error: {error}")
            sys.exit(1)


def application(commands: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        help=ulna.__doc__,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def _(
        version: bool = typer.Option(False, "--version", callback=_version, help="Print the version."),
    ) -> None: ...

    for name in commands:
        # All that follows a program's name is for the program.
        settings = {"allow_interspersed_args": name != "exec"}
        app.command(name, context_settings=settings)(
            with_groups_spelled_out(getattr(import_module(f"ulna.cli.{name}"), name))
        )
    return app


def _version(asked: bool) -> None:
    if asked:
        terminal.show(f"ulna {ulna.__version__}")
        raise typer.Exit
