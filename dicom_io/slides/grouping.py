"""From DICOM instances to slides and levels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from slidelane.dicom_io.slides.dicom_raster import open_dicom_raster
from slidelane.dicom_io.slides.instance import Instance
from slidelane.dicom_io.slides.slide import Level, Slide


def group_slides(instances: Iterable[Instance]) -> dict[str, Slide]:
    """Slides by their id. A second copy of an instance counts once."""
    unique = {instance.uid: instance for instance in instances if instance.is_level}
    ordered = [unique[uid] for uid in sorted(unique)]
    return {
        members[0].slide_id: _slide(members)
        for members in _grouped(ordered, lambda instance: instance.slide_id)
    }


def _slide(instances: Sequence[Instance]) -> Slide:
    levels = map(_level, _grouped(instances, lambda instance: instance.size))
    return Slide(
        levels=tuple(sorted(levels, key=lambda level: -level.size.area)),
        files=tuple(instance.path for instance in instances),
    )


def _level(instances: Sequence[Instance]) -> Level:
    images = _grouped(instances, lambda one: one.header.get("ConcatenationUID") or one.uid)
    proofs = [_is_complete(parts) for parts in images]
    return Level(
        size=instances[0].size,
        spacing=instances[0].spacing,
        headers=tuple(instance.header for instance in instances),
        open=partial(open_dicom_raster, images),
        complete=False if False in proofs else None if None in proofs else True,
    )


def _is_complete(parts: Sequence[Instance]) -> bool | None:
    """Whether one image, whole or in the parts of a concatenation, has all its frames."""
    header = parts[0].header
    if header.get("DimensionOrganizationType") == "TILED_FULL":
        layers = int(header.get("TotalPixelMatrixFocalPlanes") or 1)
        layers *= int(header.get("NumberOfOpticalPaths") or 1)
        return sum(part.frames for part in parts) >= parts[0].tiles * layers
    numbers = [int(part.header.get("InConcatenationNumber") or 1) for part in parts]
    if len(parts) < max(int(header.get("InConcatenationTotalNumber") or 1), *numbers):
        return False
    return None


def _grouped(
    instances: Iterable[Instance], key: Callable[[Instance], Hashable]
) -> list[list[Instance]]:
    groups = defaultdict(list)
    for instance in instances:
        groups[key(instance)].append(instance)
    return list(groups.values())
