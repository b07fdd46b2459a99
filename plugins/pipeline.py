"""The method, a line for each stage."""

from dataclasses import replace

from slidelane.dicom_io.core.errors import NotAnalysableError
from slidelane.dicom_io.core.findings import Findings, Status, TumourMap
from slidelane.dicom_io.core.progress import Progress, no_progress
from slidelane.dicom_io.slides.slide import Slide
from slidelane.plugins.coverage import shortfall
from slidelane.plugins.lesions import find_lesions
from slidelane.plugins.measuring import observe
from slidelane.plugins.model import TissueModel
from slidelane.plugins.stages.combine import Max, Min
from slidelane.plugins.stopwatch import Stopwatch
from slidelane.plugins.survey import Survey, survey_slide


def analyse(slide: Slide, model: TissueModel, progress: Progress = no_progress) -> Findings:
    """Only `model.levels_read` decide the findings, so the order of arrival cannot matter."""
    clock = Stopwatch()
    spacing = None
    try:
        spacing = model.segmentation.choose_level(slide).spacing
        survey = survey_slide(slide, model, clock, progress)
        findings = conclude(slide, survey, model, clock, progress)
    except NotAnalysableError as error:
        findings = Findings(Status.NOT_ANALYSABLE, model.identity, reason=str(error))
    return replace(findings, level_mpp=spacing.mpp if spacing else None, seconds=clock.seconds())


def conclude(
    slide: Slide, survey: Survey, model: TissueModel, clock: Stopwatch, progress: Progress
) -> Findings:
    manifest, boundary = model.manifest, model.manifest.segmentation.decision_boundary
    with clock("lesions"):
        probability = survey.probability(model.combine)
        highest = survey.probability(Max())
        red = highest >= manifest.regions.red
        yellow = (highest >= manifest.regions.yellow) & ~red
        mask = probability >= boundary
        tumour = TumourMap(probability, mask, red, yellow, survey.cell, survey.unanalysed)
        lesions = find_lesions(tumour, survey.extent_um, manifest.size_classes)

    subtype, no_subtype_reason = None, None
    if lesions and model.subtyper:
        with clock("subtype"):
            precise = survey.probability(Min()) >= boundary
            try:
                subtype = model.subtyper.subtype(slide, tumour, precise, progress)
            except NotAnalysableError as error:
                no_subtype_reason = str(error)

    # Low coverage never hides what was found; it only keeps a slide from being cleared.
    reason = None
    if lesions:
        status = Status.LESIONS_FOUND
    elif (red | yellow).any():
        status = Status.REGIONS_OF_INTEREST
    else:
        reason = shortfall(survey.coverage, manifest.coverage)
        status = Status.NOT_ANALYSABLE if reason else Status.NO_LESION_FOUND
    with clock("measure"):
        observations = () if reason else tuple(observe(slide, model, survey, tumour, lesions))
    return Findings(
        status=status,
        model=model.identity,
        reason=reason,
        lesions=lesions,
        tumour=None if reason else tumour,
        subtype=subtype,
        no_subtype_reason=no_subtype_reason,
        observations=observations,
        coverage=survey.coverage,
        tiles_total=survey.tiles.kept.size,
        tiles_kept=int(survey.tiles.kept.sum()),
    )
