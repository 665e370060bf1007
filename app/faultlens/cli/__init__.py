"""The `faultlens` command."""

import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from faultlens.cli import service

_FILE_COMMANDS = ("fit", "train", "score")


class _Commands(TyperGroup):
    """The commands on files take their options from the statistics, so they are loaded only when asked for."""

    def main(self, *arguments: Any, **named: Any) -> Any:
        # Redirected output on Windows has a code page, which lacks some signs of the help and of column names.
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*arguments, **named)

    def list_commands(self, ctx: Any) -> list[str]:
        return [*_FILE_COMMANDS, *super().list_commands(ctx)]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _FILE_COMMANDS:
            return super().get_command(ctx, cmd_name)
        from faultlens.cli import files

        return typer.main.get_group(files.app).get_command(ctx, cmd_name)


app = typer.Typer(
    cls=_Commands, help="Fault diagnosis for manufacturing.", add_completion=False, pretty_exceptions_enable=False
)
app.add_typer(service.app)
