"""A model's own findings and measurements, as items of the report."""

from highdicom import sr

from slidelane.dicom_io.core.codes import Code
from slidelane.dicom_io.core.findings import Observation


def observation_item(observation: Observation) -> sr.ContentItem:
    name, value = sr.CodedConcept(*observation.name), observation.value
    if isinstance(value, Code):
        return sr.CodeContentItem(name, sr.CodedConcept(*value), "CONTAINS")
    if isinstance(value, str):
        return sr.TextContentItem(name, value, "CONTAINS")
    assert observation.unit
    unit = sr.CodedConcept(*observation.unit)
    return sr.NumContentItem(name, float(f"{value:.8g}"), unit, relationship_type="CONTAINS")
