"""The command line."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from slidelane.dicom_io.core.errors import SlidelaneError
from slidelane.service.console import complain, start_logging

app = typer.Typer(
    help="Find tumour in whole-slide images, and send outlines and reports to the PACS.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_SLIDE = "A DICOM folder or file, a format that OpenSlide reads, or a plain image."
_MODEL = typer.Option(
    "--model", metavar="NAME|DIR", help="An installed tissue model, or its folder."
)
Mpp = Annotated[float | None, typer.Option(help="µm per pixel, for a file that states no scale.")]
Recipe = Annotated[Path, typer.Argument(help="A TOML file, as in config/recipes.")]
Data = Annotated[
    Path | None,
    typer.Option(
        envvar="SLIDELANE_DATA",
        help="The folder that the recipe's paths count from.",
        show_default="the recipe's folder",
    ),
]


@app.command()
def demo(
    slide: Annotated[Path | None, typer.Argument(help=f"{_SLIDE} By default a phantom.")] = None,
    model: Annotated[str | None, _MODEL] = None,
    mpp: Mpp = None,
    out: Annotated[Path, typer.Option(help="Where the results go.")] = Path("slidelane-demo"),
) -> None:
    """Start a PACS and the service, and send a slide through them over DICOM."""
    from slidelane.service.commands.demo import run_demo

    run_demo(slide, model, mpp, out)


@app.command()
def analyze(
    slides: Annotated[list[Path], typer.Argument(metavar="SLIDE...", help=_SLIDE)],
    model: Annotated[str, _MODEL],
    out: Annotated[Path, typer.Option(help="Gets a folder of results for each slide.")],
    mpp: Mpp = None,
    also: Annotated[
        list[str] | None, typer.Option(help="A further result: annotations or parametric-map.")
    ] = None,
) -> None:
    """Analyse slides on disk. Exits with 1 if any could not be read."""
    from slidelane.service.commands.analyze import analyze_slides

    if not analyze_slides(slides, model, out, mpp, also or ()):
        raise typer.Exit(1)


@app.command()
def serve(
    config: Annotated[
        Path | None, typer.Option(help="A settings file; options override it.")
    ] = None,
    port: Annotated[int | None, typer.Option(help="The DICOM port.", show_default="11112")] = None,
    model: Annotated[str | None, _MODEL] = None,
    pacs: Annotated[
        str | None, typer.Option(metavar="AET@HOST:PORT", help="Gets the results.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(help="For the spool and the database.", show_default="slidelane-data"),
    ] = None,
) -> None:
    """Receive slides over DICOM, analyse each with the model, and send the results to the PACS."""
    from slidelane.service.settings import load_settings

    settings = load_settings(config, port, model=model, pacs=pacs, data=data)
    from slidelane.service.commands.serve import serve_until_signalled

    start_logging(logging.INFO)
    serve_until_signalled(settings)


@app.command()
def send(
    slide: Annotated[Path, typer.Argument(help=_SLIDE)],
    peer: Annotated[str, typer.Argument(metavar="AET@HOST:PORT")],
    mpp: Mpp = None,
) -> None:
    """Send a slide of any format as DICOM, as a scanner would."""
    from slidelane.service.commands.send import send_to

    send_to(slide, peer, mpp)


@app.command()
def train(
    recipe: Recipe,
    out: Annotated[
        Path | None, typer.Option(help="The model's folder.", show_default="the model's name")
    ] = None,
    data: Data = None,
    keep_work: Annotated[
        bool, typer.Option("--keep-work", help="Keep the checkpoints, so that a rerun reuses them.")
    ] = False,
) -> None:
    """Train a tissue model, and score it out of fold. An interrupted run resumes."""
    from slidelane.service.commands.train import train_recipe

    train_recipe(recipe, out, data, keep_work)


@app.command()
def tune(
    recipe: Recipe,
    mpp: Annotated[list[float] | None, typer.Option(help="A scale to try; repeat it.")] = None,
    tile_px: Annotated[
        list[int] | None, typer.Option(help="A tile size to try; repeat it.")
    ] = None,
    subtyping: Annotated[bool, typer.Option("--subtyping", help="Tune that task instead.")] = False,
    out: Annotated[Path, typer.Option(help="Gets tuning.json.")] = Path("tuning"),
    data: Data = None,
) -> None:
    """Train one fold at each scale and tile size, and compare their held-out losses."""
    from slidelane.service.commands.train import tune_recipe

    task = "subtyping" if subtyping else "segmentation"
    tune_recipe(recipe, data, task, mpp or (), tile_px or (), out)


@app.command()
def evaluate(
    recipe: Recipe,
    model: Annotated[str, _MODEL],
    out: Annotated[Path, typer.Option(help="Gets the JSON and HTML reports.")] = Path("evaluation"),
    data: Data = None,
    table: Annotated[
        Path | None, typer.Option(help="A table to use instead of the recipe's.")
    ] = None,
    out_of_fold: Annotated[
        bool,
        typer.Option(
            "--out-of-fold", help="Score each training case with the fold that never saw it."
        ),
    ] = False,
    mosaics: Annotated[
        int, typer.Option(min=0, max=1000, help="Score this many mosaics of the fields.")
    ] = 0,
    shifts: Annotated[
        bool, typer.Option("--shifts", help="Repeat under shifts of stain, glass, JPEG and scale.")
    ] = False,
    card: Annotated[
        bool, typer.Option("--card", help="Put the figures in the model card.")
    ] = False,
) -> None:
    """Score a model on the recipe's test split. Images that it trained on are refused."""
    from slidelane.service.commands.train import evaluate_model

    evaluate_model(recipe, model, out, data, table, out_of_fold, mosaics, shifts, card)


def main() -> None:
    start_logging(logging.WARNING)
    try:
        app(prog_name="slidelane")
    except (SlidelaneError, OSError) as error:
        complain(error)
        raise SystemExit(1) from None
