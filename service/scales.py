"""Whether a slide has the levels that a model needs, told from its manifest alone."""

from collections.abc import Sequence
from pathlib import Path

from slidelane.dicom_io.slides.levels import slide_of
from slidelane.plugins.manifest import read_manifest
from slidelane.plugins.registry import Registry
from slidelane.service.store.records import read_instances

# Scanners' scales are a shade off round numbers.
_TOLERANCE = 1.1


class Scales:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def is_ready_early(self, files: Sequence[Path], model: str) -> bool:
        """With a provably complete level this near the model's scale, no other is awaited."""
        have = _complete_scales(files)
        return all(
            any(mpp / 2 < one <= mpp * _TOLERANCE for one in have) for mpp in self._of(model)
        )

    def suffice(self, files: Sequence[Path], models: Sequence[str]) -> bool:
        finest = min(_complete_scales(files), default=float("inf"))
        return all(finest <= mpp * _TOLERANCE for model in models for mpp in self._of(model))

    def _of(self, model: str) -> list[float]:
        manifest = read_manifest(self._registry.model_folder(model))
        return [method.mpp for method in (manifest.segmentation, manifest.subtyping) if method]


def _complete_scales(files: Sequence[Path]) -> list[float]:
    slide = slide_of(read_instances(files))
    return [spacing.mpp for level, spacing in slide.scaled_levels if level.complete]
