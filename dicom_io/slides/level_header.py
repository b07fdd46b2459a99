"""The DICOM header of a level that we convert from another format."""

import re
from datetime import datetime
from functools import cache

from PIL import ImageCms
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage

from slidelane.dicom_io.core.codes import Code
from slidelane.dicom_io.core.datasets import coded, dataset, pixel_measures
from slidelane.dicom_io.core.geometry import Size, Spacing
from slidelane.dicom_io.core.identity import PRODUCT, VERSION, derive_uid

TILE_SIZE = Size(256, 256)
USUAL_ORIENTATION = [0, -1, 0, -1, 0, 0]


def level_header(
    identity: str, name: str, scanned: datetime, index: int, size: Size, spacing: Spacing
) -> Dataset:
    """The source names no patient, so each slide gets an anonymous one of its own."""
    label = (
        re.sub(r"[\\\x00-\x1f]", "_", name).encode(errors="replace")[:64].decode(errors="ignore")
    )
    label = label.strip() or "slide"
    image_type = ["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED" if index else "NONE"]
    study_uid = derive_uid(identity, "study")
    header = dataset(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=derive_uid(identity, "level", index),
        StudyInstanceUID=study_uid,
        SeriesInstanceUID=derive_uid(identity, "series"),
        FrameOfReferenceUID=derive_uid(identity, "frame of reference"),
        PyramidUID=derive_uid(identity, "pyramid"),
        PositionReferenceIndicator="SLIDE_CORNER",
        PatientID=f"ANON{study_uid[-12:]}",
        PatientName="",
        PatientBirthDate="",
        PatientSex="",
        StudyID="1",
        StudyDate=f"{scanned:%Y%m%d}",
        StudyTime=f"{scanned:%H%M%S}",
        AccessionNumber="",
        ReferringPhysicianName="",
        Modality="SM",
        SeriesNumber=1,
        InstanceNumber=index + 1,
        ImageType=image_type,
        ContentDate=f"{scanned:%Y%m%d}",
        ContentTime=f"{scanned:%H%M%S}",
        AcquisitionDateTime=f"{scanned:%Y%m%d%H%M%S}",
        AcquisitionContextSequence=[],
        Manufacturer=PRODUCT,
        ManufacturerModelName=f"{PRODUCT} converter",
        DeviceSerialNumber="0",
        SoftwareVersions=VERSION,
        SpecimenLabelInImage="NO",
        BurnedInAnnotation="NO",
        FocusMethod="AUTO",
        ExtendedDepthOfField="NO",
        VolumetricProperties="VOLUME",
        SharedFunctionalGroupsSequence=[
            dataset(
                PixelMeasuresSequence=[pixel_measures(spacing)],
                WholeSlideMicroscopyImageFrameTypeSequence=[dataset(FrameType=image_type)],
            )
        ],
        DimensionOrganizationSequence=[
            dataset(DimensionOrganizationUID=derive_uid(identity, "dimensions"))
        ],
    )
    header.update(minimal_specimen(label, derive_uid(identity, "specimen")))
    header.update(_matrix(size, spacing))
    header.update(_colour())
    header.file_meta = FileMetaDataset(dataset(TransferSyntaxUID=JPEGBaseline8Bit))
    return header


def minimal_specimen(identifier: str, uid: str) -> Dataset:
    """The least that DICOM's Specimen module allows."""
    return dataset(
        ContainerIdentifier=identifier,
        IssuerOfTheContainerIdentifierSequence=[],
        ContainerTypeCodeSequence=[],
        SpecimenDescriptionSequence=[
            dataset(
                SpecimenIdentifier=identifier,
                SpecimenUID=uid,
                IssuerOfTheSpecimenIdentifierSequence=[],
                SpecimenPreparationSequence=[],
            )
        ],
    )


def _matrix(size: Size, spacing: Spacing) -> Dataset:
    return dataset(
        DimensionOrganizationType="TILED_FULL",
        TotalPixelMatrixColumns=size.width,
        TotalPixelMatrixRows=size.height,
        TotalPixelMatrixFocalPlanes=1,
        Columns=TILE_SIZE.width,
        Rows=TILE_SIZE.height,
        NumberOfFrames=size.shrunk(*TILE_SIZE).area,
        ImagedVolumeWidth=size.width * spacing.x_um / 1000,
        ImagedVolumeHeight=size.height * spacing.y_um / 1000,
        ImagedVolumeDepth=1.0,
        ImageOrientationSlide=USUAL_ORIENTATION,
        # The far corner of a standard glass slide, from which this orientation runs inwards.
        TotalPixelMatrixOriginSequence=[
            dataset(XOffsetInSlideCoordinateSystem=25, YOffsetInSlideCoordinateSystem=75)
        ],
    )


def _colour() -> Dataset:
    return dataset(
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        LossyImageCompression="01",
        LossyImageCompressionMethod="ISO_10918_1",
        LossyImageCompressionRatio=10,  # Nominal: the header is written before the frames.
        NumberOfOpticalPaths=1,
        OpticalPathSequence=[
            dataset(
                OpticalPathIdentifier="1",
                IlluminationTypeCodeSequence=[
                    coded(Code("111744", "DCM", "Brightfield illumination"))
                ],
                IlluminationColorCodeSequence=[coded(Code("414298005", "SCT", "Full Spectrum"))],
                ICCProfile=_srgb_profile(),
            )
        ],
    )


@cache
def _srgb_profile() -> bytes:
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
