"""Write the reference job's model: the phantom's networks, with open rails and no screen."""

import argparse
import shutil
from pathlib import Path

from slidelane.plugins import load_model
from slidelane.plugins.manifest import Choice, write_manifest


def write_paper_model(folder: Path) -> None:
    phantom = load_model("phantom")
    method = phantom.manifest.segmentation
    sift = tuple(
        Choice(name=one.name) if one.name == "entropy-rails" else one for one in method.sift
    )
    changes = {
        "name": "paper-reference",
        "segmentation": method.model_copy(update={"sift": sift}),
        "screen": Choice(name="none"),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for fold in method.folds:
        shutil.copyfile(phantom.folder / fold.file, folder / fold.file)
    write_manifest(phantom.manifest.model_copy(update=changes), folder)
    (folder / "MODEL_CARD.md").write_text(f"# paper-reference\n\n{__doc__}\nFor timing only.\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    write_paper_model(parser.parse_args().folder)
