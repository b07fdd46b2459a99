"""An example of a vendor's plugin: a tissue model, and two stages that it chooses."""

from pathlib import Path

from example_ink.stages import NoInk, TumourShare
from slidelane.plugins import Stage, hookimpl, models_in

slidelane_api = 1


@hookimpl
def slidelane_stages() -> list[type[Stage]]:
    return [NoInk, TumourShare]


@hookimpl
def slidelane_models() -> dict[str, Path]:
    return models_in(Path(__file__).parent / "models")
