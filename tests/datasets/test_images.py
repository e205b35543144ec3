import os
import struct
import subprocess
import sys
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from agfreid.datasets.images import as_rgb, is_decoding_changed, list_images, read_image, resize_image, scan_images
from agfreid.utils.errors import UserError

# Uniform blocks are robust to JPEG, and their colors distinguish every flip and channel order.
BLOCKS = np.random.default_rng(0).integers(0, 256, (4, 2, 3), np.uint8)
IMAGE = BLOCKS.repeat(16, 0).repeat(16, 1)
NOISE = np.random.default_rng(1).integers(0, 256, (128, 64, 3), np.uint8)
LOSSLESS_OPTIONS = {"lossless": True, "quality": 100, "subsampling": 0}
SUFFIXES = ["jpg", "png", "bmp", "webp", "tif"]


def save_image(image, path, **options):
    image.save(path, **({} if path.suffix.lower().startswith(".tif") else LOSSLESS_OPTIONS), **options)
    return path


def assert_reads_as(path, expected, tolerance=0):
    """The file and the PIL image of it both give `expected`."""
    with Image.open(path) as opened:
        for pixels in (read_image(path), as_rgb(opened, None)):
            assert pixels.dtype == np.uint8
            assert pixels.flags.c_contiguous
            assert pixels.flags.writeable
            np.testing.assert_allclose(pixels.astype(int), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", f"a.{suffix}") for suffix in [*SUFFIXES, "JPG", "Jpeg", "TIFF"]]
    + [("RGBA", f"a.{suffix}") for suffix in ["png", "bmp", "webp", "tif"]]
    + [("P", f"a.{suffix}") for suffix in ["png", "bmp", "tif"]]
    + [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("RGB", "夜 é.png")],
)
def test_color_formats_decode_to_same_pixels(tmp_path, mode, name):
    image = Image.fromarray(IMAGE)
    path = save_image(image.quantize() if mode == "P" else image.convert(mode), tmp_path / name)
    assert_reads_as(path, IMAGE, tolerance=3 if "jp" in name.lower() else 0)


@pytest.mark.parametrize(("mode", "suffix"), [*(("L", suffix) for suffix in SUFFIXES), ("LA", "png"), ("1", "png")])
def test_gray_is_expanded_to_three_channels(tmp_path, mode, suffix):
    image = Image.fromarray(IMAGE[..., 0]).convert(mode)
    expected = np.dstack([image.convert("L")] * 3)
    assert_reads_as(save_image(image, tmp_path / f"a.{suffix}"), expected, tolerance=int(suffix == "jpg"))


def test_alpha_channel_is_dropped(tmp_path):
    image = Image.fromarray(np.dstack([IMAGE, IMAGE[..., 0]]))
    assert_reads_as(save_image(image, tmp_path / "a.png"), IMAGE)


def test_format_is_detected_from_content(tmp_path):
    assert_reads_as(save_image(Image.fromarray(IMAGE), tmp_path / "a.jpg", format="PNG"), IMAGE)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, IMAGE[:, ::-1]), (3, IMAGE[::-1, ::-1]), (6, np.rot90(IMAGE)), (8, np.rot90(IMAGE, -1))],
)
def test_exif_orientation_is_applied(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(Image.fromarray(stored), tmp_path / f"a.{suffix}", exif=exif)
    assert_reads_as(path, IMAGE, tolerance=3 * (suffix == "jpg"))


@pytest.mark.parametrize(
    ("dtype", "suffix"), [("<u2", "png"), ("<u2", "tif"), (">u2", "tif"), ("<i4", "tif"), ("<f4", "tif")]
)
def test_radiometric_image_is_stretched_between_percentiles(tmp_path, dtype, suffix):
    # Of 1,001 pixels, the 6th and the 996th are the percentiles. Five dead and five hot ones lie beyond.
    band = np.linspace(0, 255, 991).round()
    raw = np.concatenate([[0] * 5, 7000 + 3 * band, [65535] * 5]).reshape(77, 13).astype(dtype)
    expected = np.dstack([np.concatenate([[0] * 5, band, [255] * 5]).reshape(77, 13)] * 3)
    assert_reads_as(save_image(Image.fromarray(raw), tmp_path / f"a.{suffix}"), expected)
    np.testing.assert_array_equal(as_rgb(raw.astype(np.uint16), None), expected)


def test_constant_and_nan_pixels_decode_to_zero(tmp_path):
    assert not as_rgb(np.full((8, 4), 7000, np.uint16), None).any()
    degrees = np.float32([[20] * 8, [36] * 8, [np.nan] * 8])
    assert read_image(save_image(Image.fromarray(degrees), tmp_path / "a.tif"))[:, 0, 0].tolist() == [0, 255, 0]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_truncated_file_is_rejected(tmp_path, suffix):
    path = save_image(Image.fromarray(NOISE), tmp_path / f"a.{suffix}")
    data = path.read_bytes()
    for length in [0, 3, 20, 40, *range(300, len(data) - 20, 997)]:
        path.write_bytes(data[:length])
        with pytest.raises(UserError, match=rf"a\.{suffix} is .*damaged"):
            read_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_zero_padded_download_is_rejected(tmp_path, suffix):
    path = save_image(Image.fromarray(NOISE), tmp_path / f"a.{suffix}")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(UserError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_jpeg_with_missing_scan_data_is_rejected_but_gray_border_is_not(tmp_path, mode):
    path = save_image(Image.fromarray(NOISE).convert(mode), tmp_path / "a.jpg")
    data = path.read_bytes()
    path.write_bytes(data[:3000] + data[-100:])
    with pytest.raises(UserError, match="damaged"):
        read_image(path)
    bordered = Image.fromarray(np.pad(IMAGE, ((16, 16), (0, 0), (0, 0)), constant_values=128)).convert(mode)
    assert_reads_as(save_image(bordered, path), np.array(bordered.convert("RGB")), tolerance=3)


def test_tiff_with_corrupt_strip_is_rejected(tmp_path):
    path = save_image(Image.fromarray(NOISE), tmp_path / "a.tif", compression="tiff_lzw")
    assert_reads_as(path, NOISE)
    data = path.read_bytes()
    path.write_bytes(data[:3000] + bytes(2000) + data[5000:])
    with pytest.raises(UserError, match="damaged"):
        read_image(path)


def test_jpeg_trailer_is_ignored(tmp_path):
    path = save_image(Image.fromarray(IMAGE), tmp_path / "a.jpg", progressive=True)
    path.write_bytes(path.read_bytes() + b"vendor trailer")
    assert_reads_as(path, IMAGE, tolerance=3)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [7_100, 10_000, 100_000])
def test_pixel_limit_is_checked_from_header(tmp_path, side):
    path = save_image(Image.fromarray(IMAGE), tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(UserError, match="limit of 50,000,000 pixels"):
        read_image(path)


def test_broken_link_error_names_file(tmp_path):
    (tmp_path / "a.jpg").symlink_to(tmp_path / "missing.jpg")
    with pytest.raises(UserError, match=r"a\.jpg: No such file"):
        read_image(*list_images(tmp_path))


def test_arrays_follow_color_order():
    np.testing.assert_array_equal(as_rgb(IMAGE, "rgb"), IMAGE)
    np.testing.assert_array_equal(as_rgb(IMAGE[..., ::-1], "bgr"), IMAGE)
    np.testing.assert_array_equal(as_rgb(np.dstack([IMAGE[..., ::-1], IMAGE[..., 0]]), "bgr"), IMAGE)
    np.testing.assert_array_equal(as_rgb(IMAGE[..., :1], None), IMAGE[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("array", "order", "cause"),
    [
        (IMAGE, None, "color_order"),
        (IMAGE, "grb", "color_order"),
        (IMAGE / 255, "rgb", "float64"),
        (IMAGE.transpose(2, 0, 1), "rgb", r"\(3, 64, 32\)"),
        (IMAGE[:0], "rgb", r"\(0, 32, 3\)"),
    ],
)
def test_ambiguous_arrays_are_rejected(array, order, cause):
    with pytest.raises(UserError, match=cause):
        as_rgb(array, order)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
def test_resize_image_antialiases(interpolation):
    small = resize_image(NOISE, (16, 8), interpolation)
    assert small.shape == (16, 8, 3)
    assert small.std() < NOISE.std() / 5


def test_list_images_recurses_and_skips_system_files_and_cycles(tmp_path):
    images = ["a b/1.JPG", "a b/deep/2.webp", "z.png", "夜/3.tif"]
    for name in [*images, "._z.png", ".DS_Store", "__MACOSX/a b/1.JPG", "Thumbs.db", "notes.txt", ".cache/4.jpg"]:
        (tmp_path / "top" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "top" / name).touch()
    (tmp_path / "outside.png").touch()
    for link, target in {"a b/up": "../..", "a b/here": ".", "self": "self", "夜/twice": "../a b"}.items():
        os.symlink(target, tmp_path / "top" / link)
    assert list_images(tmp_path / "top") == [tmp_path / "top" / name for name in images]
    assert list_images(tmp_path / "outside.png") == [tmp_path / "outside.png"]


def test_list_images_rejects_empty_or_missing_directory(tmp_path):
    with pytest.raises(UserError, match="contains no images"):
        list_images(tmp_path)
    with pytest.raises(UserError, match="no file or directory"):
        list_images(tmp_path / "absent")


def test_import_preserves_opencv_log_level():
    code = "import cv2; get = cv2.utils.logging.getLogLevel; level = get(); import agfreid.datasets.images; "
    subprocess.run([sys.executable, "-c", code + "assert get() == level"], check=True)


@pytest.mark.parametrize(("suffix", "tolerance"), [("gif", 0), ("jp2", 0), ("j2k", 0), ("ppm", 0), ("avif", 3)])
def test_additional_formats_are_listed_and_decoded(tmp_path, suffix, tolerance):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(IMAGE).save(path, **({"quality": 100, "subsampling": "4:4:4"} if suffix == "avif" else {}))
    assert scan_images(tmp_path) == ([path], [])
    assert_reads_as(path, IMAGE, tolerance)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["pgm", "jp2"])
def test_additional_16_bit_formats_are_stretched(tmp_path, suffix):
    raw = 7000 + 3 * NOISE[..., 0].astype(np.uint16)
    Image.fromarray(raw).save(tmp_path / f"a.{suffix}")
    assert_reads_as(tmp_path / f"a.{suffix}", as_rgb(raw))


def test_scan_images_returns_skipped_files(tmp_path):
    assert scan_images(tmp_path) == ([], [])
    for name in ("a.jpg", "clip.mp4", "b.heic", ".DS_Store"):
        (tmp_path / name).touch()
    assert scan_images(tmp_path) == ([tmp_path / "a.jpg"], [tmp_path / "b.heic", tmp_path / "clip.mp4"])


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("dtype", ["uint16", "int16", "uint32", "float16", "float32", "float64"])
@pytest.mark.parametrize("variant", ["gray", "min_is_white", "interleaved", "planar", "tiled"])
def test_tiff_variants_decode_to_same_pixels(tmp_path, variant, dtype, compression):
    levels = np.pad(NOISE, ((2, 2), (0, 0), (0, 0)))
    levels[-2:] = 255  # The stretch percentiles are now 0 and 255.
    raw = 1000 + levels.astype(dtype)
    data, options, expected = {
        "gray": (raw[..., 0], {}, levels[..., [0, 0, 0]]),
        "min_is_white": (raw[..., 0], {"photometric": "miniswhite"}, 255 - levels[..., [0, 0, 0]]),
        "interleaved": (raw, {"photometric": "rgb"}, levels),
        "planar": (raw.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, levels),
        "tiled": (raw, {"photometric": "rgb", "tile": (48, 48)}, levels),
    }[variant]
    tifffile.imwrite(tmp_path / "a.tif", data, compression=compression, **options)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), expected)
    assert is_decoding_changed(tmp_path / "a.tif")
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:-500])
    with pytest.raises(UserError, match="damaged"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_matches_pillow(tmp_path, orientation):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(IMAGE)
    image.getexif()[274] = orientation
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), as_rgb(image))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("suffix", "options"), [*((suffix, {}) for suffix in SUFFIXES), ("tif", {"compression": "tiff_lzw"})]
)
def test_8_bit_files_decode_as_opencv_does(tmp_path, mode, suffix, options):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(NOISE).convert(mode).save(path, **options)
    np.testing.assert_array_equal(read_image(path), cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))
    assert not is_decoding_changed(path)


def test_is_decoding_changed_needs_only_header(tmp_path):
    path = save_image(Image.fromarray(NOISE[..., 0].astype(np.uint16)), tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:33])
    assert is_decoding_changed(path)
    assert not is_decoding_changed(tmp_path / "missing.png")


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2000, 1024, 1024), "uint16"), ((46_000, 46_000), "uint16"), ((7000, 7000, 3), "float64")]
)
def test_oversized_tiff_is_rejected_from_header(tmp_path, shape, dtype):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, shape=shape, dtype=dtype, photometric="rgb" if shape[-1] == 3 else None)  # A sparse file.

    def assert_rejected():
        with pytest.raises(UserError, match="over the limit"):
            read_image(path)

    assert measure_peak_bytes(assert_rejected) < 10_000_000
    if len(shape) == 2 or shape[-1] == 3:  # A single page: its declared size is over the limit too.
        os.truncate(path, 4096)
        assert measure_peak_bytes(assert_rejected) < 10_000_000


def test_stretch_memory_is_proportional_to_image():
    raw = np.tile(7000 + NOISE[..., 0].astype(np.uint16), (32, 92))  # 24 megapixels.
    assert measure_peak_bytes(lambda: as_rgb(raw)) < 2.5 * raw.nbytes


def test_video_given_as_an_image_names_the_subcommand(tmp_path):
    (video_path := tmp_path / "gate.MP4").write_bytes(b"\0\0\0\x18ftypisom")
    for function, path in ((read_image, video_path), (scan_images, video_path), (list_images, tmp_path)):
        with pytest.raises(UserError, match=r"gate\.MP4 is a video.*extract-tracklets"):
            function(path)
