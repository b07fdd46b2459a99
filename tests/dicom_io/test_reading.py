import io
import shutil

import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import wsidicom
from PIL import Image
from pydicom.encaps import encapsulate, generate_frames
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, generate_uid

from slidelane.dicom_io.core.errors import UnreadableSlideError
from slidelane.dicom_io.core.geometry import Box, Size, size_of
from slidelane.dicom_io.slides.conversion import write_pyramid
from slidelane.dicom_io.slides.instance import read_instance
from slidelane.dicom_io.slides.jpeg import decode_jpeg
from slidelane.dicom_io.slides.raster import ArrayRaster
from slidelane.dicom_io.slides.resampling import Resampled
from slidelane.plugins import open_slide, open_slides
from tests.slides import edited, rescan, slide_of, validator_errors


def pixels_of(slide, index=0):
    with slide.levels[index].open() as raster:
        return raster.read_all()


def frames_of(dataset):
    return list(generate_frames(dataset.PixelData, number_of_frames=dataset.NumberOfFrames))


def test_regions_equal_wsidicoms(pyramid):
    random = np.random.default_rng(0)
    with (
        open_slide(pyramid[0]).levels[0].open() as ours,
        wsidicom.WsiDicom.open(pyramid[0]) as theirs,
    ):
        for x, y, width, height in random.integers(1, 690, (12, 4)).tolist():
            expected = np.asarray(theirs.read_region((x, y), 0, (width, height)), int)
            assert np.abs(ours.read(Box(x, y, x + width, y + height)) - expected).max() <= 3


def test_scaled_decoding_is_the_mean_of_full_decoding(pyramid):
    with open_slide(pyramid[0]).levels[0].open() as raster:
        full, box = ArrayRaster(raster.read_all()), Box(20, 30, 200, 160)
        for shrink in 2, 4, 8:
            assert np.abs(raster.read(box, shrink) - full.read(box, shrink).astype(int)).mean() < 2


@pytest.mark.parametrize("seed", range(12))
def test_resampling_keeps_a_mark_in_place_and_has_no_seams(seed):
    random = np.random.default_rng(seed)
    factors = random.uniform(0.95, 20, 2) if seed % 2 else [float(random.integers(2, 20))] * 2
    pixels = np.full((901, 1203, 3), 255, np.uint8)
    x, y = random.integers(100, 600, 2)
    pixels[y : y + 150, x : x + 210] = 0
    raster = Resampled(ArrayRaster(pixels), *factors)
    whole = raster.read(raster.size.box)
    ink = 255.0 - whole[..., 0]
    rows, columns = np.indices(ink.shape) + 0.5
    assert np.average(columns, weights=ink) == pytest.approx((x + 105) / factors[0], abs=0.1)
    assert np.average(rows, weights=ink) == pytest.approx((y + 75) / factors[1], abs=0.1)
    texture = random.integers(90, 160, pixels.shape, np.uint8)
    raster = Resampled(ArrayRaster(texture), *factors)
    whole = raster.read(raster.size.box)
    for piece in raster.size.box.pieces(Size(53, 41)):
        assert np.abs(raster.read(piece) - whole[piece.slices].astype(int)).max() <= 1


def test_beyond_the_edges_is_white():
    pixels = ArrayRaster(np.zeros((10, 10, 3), np.uint8)).read(Box(-5, -5, 15, 15))
    assert (pixels[5:15, 5:15] == 0).all()
    assert (pixels == 0).sum() == 300


def test_a_converted_pyramid_is_valid_and_openslide_reads_it(pyramid, phantom):
    assert validator_errors(*pyramid) == []
    with openslide.OpenSlide(pyramid[0]) as slide:
        assert slide.level_dimensions == ((1900, 1400), (950, 700), (475, 350), (238, 175))
        assert float(slide.properties["openslide.mpp-x"]) == 4
        pixels = np.asarray(slide.read_region((0, 0), 0, (1900, 1400)).convert("RGB"), int)
    assert np.abs(pixels - phantom.read_all()).mean() < 4


@pytest.mark.parametrize("syntax", [None, ExplicitVRLittleEndian, ImplicitVRLittleEndian])
def test_a_file_cut_anywhere_is_refused(pyramid, tmp_path, syntax):
    dataset, path = pydicom.dcmread(pyramid[2]), tmp_path / "cut.dcm"
    if syntax:
        dataset.decompress()
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    content = path.read_bytes()
    assert read_instance(path).size == (475, 350)
    random = np.random.default_rng(0)
    for length in [
        0,
        len(content) - 1,
        *random.integers(3000, size=80),
        *random.integers(len(content), size=20),
    ]:
        path.write_bytes(content[:length])
        with pytest.raises(UnreadableSlideError, match=r"cut\.dcm"):
            read_instance(path)


def test_a_damaged_frame_is_never_taken_for_glass(pyramid, tmp_path):
    def cut_a_frame(dataset):
        frames = frames_of(dataset)
        frames[19] = frames[19][: len(frames[19]) // 4 * 2]
        dataset.PixelData = encapsulate(frames)

    edited(pyramid[:1], tmp_path, cut_a_frame)
    with pytest.raises(UnreadableSlideError, match="damaged frame \\(number 20"):
        pixels_of(open_slide(tmp_path))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"TotalPixelMatrixColumns": 4_000_000_000}, "the limits are"),
        ({"SOPInstanceUID": "../../x"}, "not a UID"),
        ({"Rows": None}, "has no Rows"),
        ({"NumberOfFrames": 9}, "stops after 1 of 9 frames"),
    ],
)
@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_a_wrong_header_is_refused_with_the_cause(pyramid, tmp_path, attributes, message):
    edited(pyramid[-1:], tmp_path, **attributes)
    with pytest.raises(UnreadableSlideError, match=message):
        open_slides(tmp_path)


def test_two_scans_in_a_folder_stay_apart_and_copies_count_once(pyramid, tmp_path):
    edited(pyramid, tmp_path / "a")
    shutil.copy(pyramid[0], tmp_path / "copy.dcm")
    rescan(pyramid, tmp_path / "b")
    (tmp_path / "notes.txt").write_text("not a slide")
    assert [len(slide.files) for slide in open_slides(tmp_path).values()] == [4, 4]


def test_a_concatenation_is_complete_only_with_all_its_parts(pyramid, tmp_path):
    frames, shared = frames_of(pydicom.dcmread(pyramid[0])), generate_uid()
    for number, (start, end) in enumerate([(0, 20), (20, len(frames))], 1):
        edited(
            pyramid[:1],
            tmp_path / str(number),
            SOPInstanceUID=generate_uid(),
            ConcatenationUID=shared,
            SOPInstanceUIDOfConcatenationSource=shared,
            InConcatenationNumber=number,
            ConcatenationFrameOffsetNumber=start,
            NumberOfFrames=end - start,
            PixelData=encapsulate(frames[start:end]),
        )
        assert open_slide(tmp_path).levels[0].complete == (number == 2)
    assert np.array_equal(pixels_of(open_slide(tmp_path)), pixels_of(open_slide(pyramid[0])))


def test_rgb_jpeg_without_a_marker_keeps_its_colours():
    colour = np.full((16, 16, 3), (200, 90, 160), np.uint8)
    frame = bytes(imagecodecs.jpeg8_encode(colour, 95, colorspace="RGB", outcolorspace="RGB"))
    marker = frame.index(b"\xff\xee")
    frame = (frame[:marker] + frame[marker + 16 :]).replace(
        b"R\x11\x00G\x11\x00B", b"\1\x11\0\2\x11\0\3"
    )
    frame = frame.replace(b"R\x00G\x00B", b"\1\0\2\0\3")
    assert (
        np.abs(decode_jpeg(frame, Size(16, 16), 2, ycbcr=False) - colour[:8, :8].astype(int)).max()
        < 3
    )


def test_spacing_is_read_and_written_row_first(tmp_path):
    from slidelane.dicom_io.core.geometry import Spacing

    (file,) = write_pyramid(slide_of(np.zeros((9, 9, 3), np.uint8), Spacing(2, 3)), tmp_path)
    measures = pydicom.dcmread(file).SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert measures.PixelSpacing == [0.003, 0.002]
    assert open_slide(file).levels[0].spacing == (2, 3)


def test_a_plain_image_needs_a_scale_and_its_transparency_is_glass(tmp_path):
    path = tmp_path / "clear.png"
    Image.new("RGBA", (30, 20), (0, 0, 0, 0)).save(path)
    for mpp in None, 0, -1, float("nan"), 1e9:
        with pytest.raises(UnreadableSlideError, match="--mpp"):
            open_slides(path, mpp)
    pixels = pixels_of(open_slide(path, 2))
    assert size_of(pixels) == (30, 20)
    assert (pixels == 255).all()


def test_a_cut_image_is_refused(phantom, tmp_path):
    content = io.BytesIO()
    Image.fromarray(phantom.read(Box(600, 600, 900, 900))).save(content, "PNG")
    (tmp_path / "cut.png").write_bytes(content.getvalue()[:20_000])
    with pytest.raises(UnreadableSlideError, match="cut short"):
        open_slides(tmp_path / "cut.png", 4)


def test_another_programs_pyramid_is_one_slide_in_its_true_colours(real_data):
    converted = open_slide(real_data / "formats/dicom/cmu1-pyramid")
    original = open_slide(real_data / "formats/slides/cmu-1-small-region.svs")
    assert len(converted.levels) == 12
    assert converted.levels[0].spacing == pytest.approx(original.levels[0].spacing)
    assert np.abs(pixels_of(converted) - pixels_of(original).astype(int)).mean() < 6


@pytest.mark.parametrize("factor", [1, 1.5, 2, 5.3, 16])
def test_a_remembered_level_gives_the_same_pixels_and_is_decoded_once(pyramid, tmp_path, factor):
    shutil.copyfile(pyramid[0], path := tmp_path / "level.dcm")
    (level,) = open_slide(path).levels
    with level.open() as raster:
        expected = Resampled(raster, factor, factor).read_all()
    level.open.remember(level.size, factor)
    with level.open() as raster:
        first = Resampled(raster, factor, factor).read_all()
        path.write_bytes(b"")
        again = Resampled(raster, factor, factor).read_all()
    assert np.array_equal(first, again)
    assert np.array_equal(first[:-1, :-1], expected[:-1, :-1])
