"""Finding, decoding and resizing images. A decoded image is upright uint8 RGB of shape (height, width, 3)."""

import io
import math
import os
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from agfreid.datasets.directories import normalize_name, walk_files
from agfreid.datasets.radiometric import stretch_contrast
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike
from agfreid.utils.progress import make_progress_bar

if TYPE_CHECKING:
    from tifffile import TiffPage

# Increment when any file decodes to different pixels, so that stored features can be recomputed.
DECODER_VERSION = 2

OPENCV_FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
FORMATS = (*OPENCV_FORMATS, "TIFF", "AVIF", "GIF", "JPEG2000", "PPM")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".gif", ".jp2", ".j2k", ".jpf", ".jpx", ".pbm", ".pgm", ".ppm", ".pnm"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".3gp", ".ogv", ".mxf", ".dav"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpg", ".mjpeg"),
)
MAX_PIXELS = 50_000_000
MAX_IMAGE_BYTES = 500_000_000  # Of the file, and of its decoded samples.
DECODING_THREADS = 4
DECODING_CHUNK_SIZE = 64

JPEG_END_MARKER = b"\xff\xd9"
JPEG_PADDING_VALUE = 128  # libjpeg's output for blocks that have no data.
PNG_SIGNATURE = b"\x89PNG"
PNG_BIT_DEPTH_OFFSET = 24
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TIFF_PHOTOMETRIC_TAG = 262
TIFF_ORIENTATION_TAG = 274
TIFF_NODATA_TAG = 42113
TIFF_MIN_IS_WHITE, TIFF_MIN_IS_BLACK, TIFF_RGB = range(3)
TIFF_JPEG_COMPRESSIONS = (6, 7)
TIFF_UNCHECKED_COMPRESSIONS = (5, 32773)  # LZW and PackBits have no checksum.

# What the decoders raise for malformed data. imagecodecs' errors are RuntimeErrors.
DECODING_ERRORS = (
    *(OSError, ValueError, TypeError, LookupError, ArithmeticError),
    *(RuntimeError, SyntaxError, EOFError, struct.error, cv2.error),
)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def scan_images(path: PathLike) -> tuple[list[Path], list[Path]]:
    """Find the files at any depth under a directory. System files such as `.DS_Store` are ignored.

    Args:
        path: A directory, or one file, which counts as an image unless it has a video's suffix.

    Returns:
        The sorted paths of the images, and those of the other files. Either list may be empty.
    """
    path = os.fspath(path)
    if os.path.isfile(path):
        _check_not_video(path)
        return [Path(path)], []
    if not os.path.isdir(path):
        raise UserError(f"There is no file or directory {path}. Check the path.")
    image_paths: list[Path] = []
    skipped_paths: list[Path] = []
    for file_path in sorted(walk_files(path), key=normalize_name):
        (image_paths if is_image_name(file_path) else skipped_paths).append(Path(file_path))
    return image_paths, skipped_paths


def list_images(path: PathLike) -> list[Path]:
    """Return the image paths of `scan_images(path)`, and raise UserError if there are none."""
    image_paths, skipped_paths = scan_images(path)
    if not image_paths:
        for skipped_path in skipped_paths:
            _check_not_video(skipped_path)
        raise UserError(f"{path} contains no images. Pass a directory with files ending in {', '.join(SUFFIXES)}.")
    return image_paths


def read_image(path: PathLike) -> np.ndarray:
    """Decode an image file, or its first frame. Images of more than 8 bits are contrast-stretched.

    Args:
        path: A file in one of `FORMATS`. Its content determines the format, not its suffix.

    Returns:
        An upright uint8 RGB array of shape (height, width, 3).

    Raises:
        UserError: If the file is unreadable, damaged, a video or over the size limits.
    """
    _check_not_video(path)
    try:
        with open(path, "rb") as file:
            _check_byte_count(path, os.fstat(file.fileno()).st_size)
            signature = file.read(4)
            file.seek(0)
            return _decode_tiff(path, file) if signature in TIFF_SIGNATURES else _decode_image(path, file)
    except UnidentifiedImageError as error:
        raise UserError(f"{path} is damaged, or is none of {', '.join(FORMATS)}. Replace or remove it.") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Crop it to the person.") from error
    except DECODING_ERRORS as error:
        if cause := getattr(error, "strerror", None):
            raise UserError(f"Cannot read {path}: {cause}. Check the file or link.") from error
        raise UserError(f"{path} is a damaged or incomplete image. Copy it again or remove it.") from error


def map_image_files[Result](function: Callable[[str], Result], paths: Sequence[str], title: str) -> list[Result]:
    """Apply `function` to each path on a thread pool, with a progress bar labeled `title`. Preserves the order."""
    results: list[Result] = []
    chunks = batched(paths, DECODING_CHUNK_SIZE, strict=False)
    with ThreadPoolExecutor(DECODING_THREADS) as pool, make_progress_bar(title, total=len(paths)) as bar:
        for chunk_results in pool.map(lambda chunk: list(map(function, chunk)), chunks):
            results += chunk_results
            bar.update(len(chunk_results))
    return results


def is_decoding_changed(path: PathLike) -> bool:
    """Return whether decoder version 1 could have given other pixels for this file. Reads only the header.

    That is so for 16-bit PNG, and for any TIFF except losslessly compressed, interleaved 8-bit gray or RGB.
    A file whose header cannot be read gives False.
    """
    try:
        with open(path, "rb") as file:
            header = file.read(PNG_BIT_DEPTH_OFFSET + 1)
            if header[:4] not in TIFF_SIGNATURES:
                return header.startswith(PNG_SIGNATURE) and header[PNG_BIT_DEPTH_OFFSET] > 8
            import tifffile

            file.seek(0)
            with tifffile.TiffFile(file) as tiff:
                page = tiff.pages.first
                return not (
                    _has_direct_samples(page)
                    and page.dtype == np.uint8
                    and (page.photometric, page.shape[2:]) in ((TIFF_MIN_IS_BLACK, ()), (TIFF_RGB, (3,)))
                    and page.axes in ("YX", "YXS")
                    and page.tags.valueof(TIFF_ORIENTATION_TAG, 1) == 1
                )
    except DECODING_ERRORS:
        return False


def as_rgb(image: np.ndarray | Image.Image, color_order: str | None = None) -> np.ndarray:
    """Convert an image in memory as `read_image` converts a file.

    Args:
        image: A PIL image, or a uint8 or uint16 array of shape (height, width) or (height, width, 1, 3 or 4).
        color_order: "rgb" or "bgr". Required for an array with 3 or 4 channels.

    Returns:
        A uint8 RGB array of shape (height, width, 3).
    """
    if isinstance(image, Image.Image):
        return _convert_pil_image("The image", image)
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        raise UserError(f"An image array is (height, width) or (height, width, 1, 3 or 4), not {image.shape}.")
    if image.dtype.kind != "u" or image.itemsize > 2:
        raise UserError(f"The range of a {image.dtype} image is ambiguous. Pass uint8, or uint16 for raw thermal.")
    if image.shape[2:] in ((3,), (4,)) and color_order not in ("rgb", "bgr"):
        raise UserError(f"A color array needs color_order='rgb' or 'bgr' (as OpenCV reads), not {color_order!r}.")
    _check_pixel_count("The image", *image.shape[:2])
    return _convert_to_rgb(image, color_order)


def resize_image(image: np.ndarray, size: tuple[int, int], interpolation: str = "bicubic") -> np.ndarray:
    """Resize to `size`, (height, width), with antialiasing, which OpenCV's bilinear, bicubic and Lanczos lack."""
    import mmcv  # Deferred: it imports torch.

    height, width = size
    return mmcv.imresize(image, (width, height), interpolation=interpolation, backend="pillow")


def _check_not_video(path: PathLike) -> None:
    if is_video_name(os.fspath(path)):
        raise UserError(f"{path} is a video, not an image. Crop its people with `agfreid extract-tracklets` first.")


def _check_pixel_count(name: PathLike, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise UserError(
            f"{name} is {height} x {width}, over the limit of {MAX_PIXELS:,} pixels. Crop it to the person."
        )


def _check_byte_count(path: PathLike, byte_count: int) -> None:
    if byte_count > MAX_IMAGE_BYTES:
        raise UserError(
            f"{path} has {byte_count:,} bytes of data, over the limit of {MAX_IMAGE_BYTES:,} for an image. "
            "Save one frame, cropped to the person."
        )


def _decode_image(path: PathLike, file: BinaryIO) -> np.ndarray:
    image = Image.open(file, formats=FORMATS)  # OpenCV cannot read a size without decoding.
    if image.format not in (*OPENCV_FORMATS, "MPO"):  # MPO is a JPEG with a second frame.
        return _convert_pil_image(path, image)
    _check_pixel_count(path, image.height, image.width)
    header_end = file.tell()
    file.seek(0)
    data = file.read()
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None or (image.format == "JPEG" and _is_jpeg_truncated(data, header_end, pixels)):
        raise ValueError("incomplete image data")
    return _convert_to_rgb(pixels, "bgr")


def _is_jpeg_truncated(data: bytes, header_end: int, pixels: np.ndarray) -> bool:
    """Detect missing scan data, which neither library reports. Appending data changes only a truncated image."""
    end = data.rfind(JPEG_END_MARKER)
    if end < header_end:
        return True
    corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]].reshape(4, -1)
    if not (corners == JPEG_PADDING_VALUE).all(1).any():
        return False
    extended = data[:end] + bytes(4096) + data[end:]  # Longer than any encoded block.
    return Image.open(io.BytesIO(data)).tobytes() != Image.open(io.BytesIO(extended)).tobytes()


def _has_direct_samples(page: TiffPage) -> bool:
    """Return whether the samples are gray or RGB values that need no palette, color conversion or unpacking."""
    return (
        page.photometric in (TIFF_MIN_IS_WHITE, TIFF_MIN_IS_BLACK, TIFF_RGB)
        and page.compression not in TIFF_JPEG_COMPRESSIONS
        and page.bitspersample >= 8
    )


def _decode_tiff(path: PathLike, file: BinaryIO) -> np.ndarray:
    import tifffile  # Deferred: most datasets have no TIFF files.

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        _check_pixel_count(path, page.imagelength, page.imagewidth)
        _check_byte_count(path, max(page.size, math.prod(page.chunks)) * page.bitspersample // 8)
        if not _has_direct_samples(page):
            return _convert_pil_image(path, Image.open(file, formats=["TIFF"]))
        if _is_tiff_truncated(page):
            raise ValueError("incomplete image data")
        samples = page.asarray(squeeze=False, maxworkers=1)  # (planes, depth, height, width, interleaved samples)
        pixels = np.moveaxis(samples[:, 0, ..., 0], 0, -1) if len(samples) > 1 else samples[0, 0]
        if page.photometric != TIFF_RGB and pixels.shape[2] != 3:
            pixels = pixels[..., :1]
        pixels = _apply_orientation(pixels, page.tags.valueof(TIFF_ORIENTATION_TAG, 1))
        nodata = _parse_nodata(page.tags.valueof(TIFF_NODATA_TAG))
        return _convert_to_rgb(pixels, "rgb", nodata, min_is_white=page.photometric == TIFF_MIN_IS_WHITE)


def _is_tiff_truncated(page: TiffPage) -> bool:
    """Detect strips with missing data, which tifffile pads with zeros."""
    import tifffile

    file = page.parent.filehandle
    if any(offset + size > file.size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True)):
        return True
    if page.compression not in TIFF_UNCHECKED_COMPRESSIONS or not all(page.databytecounts):  # Empty strips are valid.
        return False
    decompress = tifffile.TIFF.DECOMPRESSORS[page.compression]
    max_strip_bytes = math.prod(page.chunks) * math.ceil(page.bitspersample / 8)
    strips = file.read_segments(page.dataoffsets, page.databytecounts)
    return sum(len(decompress(data, out=max_strip_bytes)) for data, _ in strips) < page.size * page.bitspersample // 8


def _parse_nodata(text: str | None) -> float | None:
    return float(text.replace(",", ".")) if text else None  # GDAL has written decimal commas.


def _apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def _convert_pil_image(name: PathLike, image: Image.Image) -> np.ndarray:
    _check_pixel_count(name, image.height, image.width)
    upright = ImageOps.exif_transpose(image)
    if not upright.mode.startswith(("I", "F")):  # `convert` would clip these modes to 8 bits.
        return _convert_to_rgb(np.array(upright.convert("RGBA")), "rgb")
    tags = getattr(image, "tag_v2", {})
    min_is_white = tags.get(TIFF_PHOTOMETRIC_TAG) == TIFF_MIN_IS_WHITE
    return _convert_to_rgb(np.asarray(upright), "rgb", _parse_nodata(tags.get(TIFF_NODATA_TAG)), min_is_white)


def _convert_to_rgb(
    pixels: np.ndarray, color_order: str | None, nodata: float | None = None, min_is_white: bool = False
) -> np.ndarray:
    pixels = np.atleast_3d(pixels)[..., :3]
    if pixels.dtype != np.uint8:
        pixels = stretch_contrast(pixels, nodata, min_is_white)
    elif min_is_white:
        pixels = 255 - pixels
    if pixels.shape[2] == 1:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if color_order == "bgr" else np.ascontiguousarray(pixels)
