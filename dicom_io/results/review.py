"""What the web console's review page draws. It stays when the slide's DICOM files are freed."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from slidelane.dicom_io.core.findings import Findings
from slidelane.dicom_io.results.picture import reduced
from slidelane.dicom_io.slides.slide import Slide

REVIEW, BACKDROP, REGIONS = "review.json", "backdrop.jpg", "regions.png"
_BACKDROP_PX = 900
# A pixel of the regions has these bits.
_MODERATE, _HIGH, _UNANALYSED = 32, 64, 128


def write_review(slide: Slide, findings: Findings, folder: Path) -> None:
    pixels, spacing = reduced(slide, _BACKDROP_PX)
    Image.fromarray(pixels).save(folder / BACKDROP, quality=85)
    if tumour := findings.tumour:
        regions = tumour.yellow * _MODERATE + tumour.red * _HIGH
        regions += 0 if tumour.unanalysed is None else tumour.unanalysed * _UNANALYSED
        Image.fromarray(regions.astype(np.uint8)).save(folder / REGIONS)
    described = {
        "fingerprint": findings.fingerprint,
        "mpp": findings.model.mpp,
        "backdrop_um": spacing,
        "cell_um": tumour and tumour.cell,
        "lesions": [
            [ring.round(1).tolist() for ring in (lesion.outline_um, *lesion.holes_um)]
            for lesion in findings.lesions
        ],
    }
    (folder / REVIEW).write_text(json.dumps(described, separators=(",", ":")), encoding="utf-8")
