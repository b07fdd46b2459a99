"""Train variants of the breast recipe, and print each one's out-of-fold figures as a table row."""

import argparse
import tempfile
import tomllib
from pathlib import Path

import tomli_w

from slidelane.plugins.training.recipe import read_recipe
from slidelane.plugins.training.train import train

RECIPE = Path(__file__).parents[1] / "config/recipes/breast.toml"
# Methods are compared in one precision, whichever each would earn.
BASE = tomllib.loads(RECIPE.read_text(encoding="utf-8")) | {"lower_precision": "float32"}
BACKGROUND = BASE["segmentation"]["sift"][:2]


def variant(epochs, preset="default", **segmentation):
    # The paper's preset brings its own sifting and fitting.
    method = {
        key: value
        for key, value in BASE["segmentation"].items()
        if preset == "default" or key != "sift"
    }
    fitting = BASE["fitting"] if preset == "default" else {}
    fitting = fitting | {"epochs": epochs, "tiles_per_class": 2000}
    return BASE | {"preset": preset, "segmentation": method | segmentation, "fitting": fitting}


def with_fitting(recipe, **fitting):
    return recipe | {"fitting": recipe["fitting"] | fitting}


def pretrained(name):
    return with_fitting(variant(2, architecture={"name": name}, tile_px=48), learning_rate=1e-3)


VARIANTS = {
    "default": variant(10),
    "no-rails": variant(10, sift=BACKGROUND),
    "otsu": variant(10, sift=[{"name": "otsu"}]),
    "no-stain-normalisation": variant(10, stain={"name": "none"}),
    "paper": variant(10, "paper"),
    "inner-split": with_fitting(variant(10), inner_share=0.2),
    "five-layer": variant(2),
    **{name: pretrained(name) for name in ("mobilenet", "efficientnet", "resnet50", "u-net")},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds breast/")
    parser.add_argument("variants", nargs="*", default=list(VARIANTS), help=", ".join(VARIANTS))
    options = parser.parse_args()
    print("| Variant | Balanced accuracy | IoU | Precision | Recall |")
    with tempfile.TemporaryDirectory() as scratch:
        path, model = Path(scratch, "recipe.toml"), Path(scratch, "model")
        for name in options.variants:
            path.write_text(tomli_w.dumps(VARIANTS[name]), encoding="utf-8")
            evaluation = train(read_recipe(path), options.data, model, keep_work=True)
            figures = evaluation.figures["segmentation"]["mask"]
            accuracy = "{value:.3f} ({low:.2f} to {high:.2f})".format(
                **figures["balanced_accuracy"]
            )
            rest = [f"{figures[key]['value']:.3f}" for key in ("iou", "precision", "recall")]
            print(f"| {' | '.join([name, accuracy, *rest])} |", flush=True)


if __name__ == "__main__":
    main()
