"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

MODEL = typer.Option(
    "--model", metavar="NAME|DIR", help="An installed tissue model, or its folder."
)
Config = Annotated[
    Path | None,
    typer.Option(help="A settings file; options override it.", show_default="$SLIDELANE_CONFIG"),
]
DataFolder = Annotated[
    Path | None,
    typer.Option("--data", help="The spool and the database.", show_default="slidelane-data"),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
