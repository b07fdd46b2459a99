"""An evaluation's figures as tables, for the terminal, the model card and the report."""

from collections.abc import Iterator
from typing import Any

Table = list[list[str]]

_HEADINGS = {
    "iou": "IoU",
    "pooled_iou": "IoU, pooled",
    "froc": "FROC",
    "slide_auc": "Slide AUC",
}


def summary(figures: dict[str, Any]) -> str:
    judged = "slides" if figures["unit"] == "slides" else "cases"
    return (
        f"{figures['unit'].capitalize()}: {figures['count']}. Cases: {figures['cases']}. "
        f"{judged.capitalize()} refused, and scored as all missed: {figures['refused']}. "
        f"With no lesion and too little coverage to be cleared: {figures['low_coverage']}. "
        "In brackets: 95% intervals by case."
    )


def tables(figures: dict[str, Any]) -> Iterator[Table]:
    """Each starts with its row of headings."""
    masks = dict(figures["segmentation"])
    if masks["mean"] == masks["min"] == masks["max"]:
        # Out of fold there is one network, and nothing to combine.
        masks = {name: own for name, own in masks.items() if name not in ("mean", "min", "max")}
    elif masks["mask"] in (masks["mean"], masks["min"], masks["max"]):
        del masks["mask"]
    yield _table("Segmentation", masks)
    if "detection" in figures:
        yield _table("Detection", {"mask": figures["detection"]})
    if subtyping := figures.get("subtyping"):
        yield _table("Subtyping", {"by case and label": {"accuracy": subtyping["accuracy"]}})
        confusion = subtyping["confusion"]
        rows = [[truth, *map(str, given.values())] for truth, given in confusion.items()]
        yield [["True subtype, against the one given", *next(iter(confusion.values()))], *rows]
    if "shifts" in figures:
        yield _table("Shift", figures["shifts"])


def as_markdown(figures: dict[str, Any]) -> str:
    blocks = [summary(figures)]
    for headings, *rows in tables(figures):
        lines = headings, ["---"] * len(headings), *rows
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(blocks)


def _table(title: str, rows: dict[str, dict[str, Any]]) -> Table:
    keys = list(next(iter(rows.values())))
    headings = [_HEADINGS.get(key, key.replace("_", " ").capitalize()) for key in keys]
    return [
        [title, *headings],
        *([name, *(_cell(row[key]) for key in keys)] for name, row in rows.items()),
    ]


def _cell(figure: Any) -> str:
    if not isinstance(figure, dict):
        return "undefined" if figure is None else f"{figure:g}"
    interval = "" if figure["low"] is None else f" ({figure['low']:.2f} to {figure['high']:.2f})"
    return f"{figure['value']:.3f}{interval}"
