"""Pixels are what a viewer would show, for the files that cameras and photo programs write."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pillow_jxl  # noqa: F401  It lets Pillow write JPEG XL.
import pytest
import pyvips
import tifffile
from PIL import Image, ImageCms, ImageDraw

from nocrek import NocrekError
from nocrek.errors import TooLarge
from nocrek.photos.images import decode_image, load_image
from nocrek.photos.jxl_header import read_jxl_header
from nocrek.photos.visibility import is_blank

SCENE = Image.new("RGB", (96, 64), (110, 170, 220))
ImageDraw.Draw(SCENE).rectangle((0, 48, 96, 64), (60, 140, 50))
ImageDraw.Draw(SCENE).rectangle((16, 16, 47, 47), (190, 50, 40))
VALUES = np.asarray(SCENE)
LINEAR = ((VALUES / 255 + 0.055) / 1.055) ** 2.4
BT2020 = LINEAR @ np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]).T


def encoded(image, kind, **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def tiff(values, **options):
    data = io.BytesIO()
    tifffile.imwrite(data, values, **{"photometric": "rgb" if values.ndim == 3 else "minisblack", **options})
    return data.getvalue()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def gap(source, expected=SCENE):
    return np.abs(np.asarray(load_image(source), float) - np.asarray(expected.convert("RGB"))).mean()


def pq(light):
    power = (light * 203 / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(light):
    scene = light * 0.203 / (light * 0.203 @ [[0.2627], [0.678], [0.0593]]) ** (0.2 / 1.2)
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.178833 * np.log(abs(12 * scene - 0.284669)) + 0.559911)


def heif(signal, transfer):
    file, data = pillow_heif.from_bytes("RGB;16", SCENE.size, (signal * 65535).astype("<u2").tobytes()), io.BytesIO()
    file.save(data, quality=95, color_primaries=9, transfer_characteristics=transfer, matrix_coefficients=9)
    return data.getvalue()


def hdr_png():
    png = pyvips.Image.new_from_array((pq(BT2020) * 65535).astype(np.uint16), interpretation="rgb16").pngsave_buffer()
    return png[:33] + chunk(b"cICP", bytes([9, 16, 0, 1])) + png[33:]


def hdr_avif():
    avif = encoded(
        Image.fromarray((pq(BT2020) * 255).round().astype(np.uint8)), "AVIF", quality=95, subsampling="4:4:4"
    )
    start = avif.index(b"colrnclx") + 8
    return avif[:start] + struct.pack(">HH", 9, 16) + avif[start + 4 :]


def linear_profile():
    """sRGB's profile, with a gamma of 1 as its curve."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    start = profile.index(b"para\0\0\0\0") + 8
    return profile[:start] + struct.pack(">HHI", 0, 0, 1 << 16) + profile[start + 8 :]


def dng(preview=None, orientation=1):
    """A mosaic of the scene, with a first page that is too small to use."""
    mosaic = np.take_along_axis(LINEAR, np.tile([[0, 1], [1, 2]], (32, 48))[..., None], 2)[..., 0]
    matrix = [3240, -1537, -499, -969, 1876, 42, 56, -204, 1057]
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (271, "s", 0, "Drawn"), (274, "H", 1, orientation)]
    tags += [(50721, "2i", 9, [n for value in matrix for n in (value, 1000)]), (50728, "2I", 3, (1, 1) * 3)]
    pattern, data = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))], io.BytesIO()
    with tifffile.TiffWriter(data) as file:
        file.write(np.asarray(preview or SCENE.resize((6, 4))), subfiletype=1, subifds=1, extratags=tags)
        file.write((mosaic * 65535).astype(np.uint16), photometric="cfa", extratags=pattern)
    return data.getvalue()


def animation(kind):
    frames = [Image.blend(Image.new("RGB", SCENE.size), SCENE, share) for share in (0, 0.02, 0.2, 1)]
    return encoded(frames[0], kind, save_all=True, append_images=frames[1:], lossless=True, quality=95)


FILES = {
    "pq heif": lambda: heif(pq(BT2020), 16),
    "hlg heif": lambda: heif(hlg(BT2020), 18),
    "pq avif": hdr_avif,
    "pq png": hdr_png,
    "linear light": lambda: tiff(LINEAR.astype(np.float32), iccprofile=linear_profile()),
    "10 bits in 16": lambda: tiff(VALUES.astype(np.uint16) * 4),
    "12 bits in 16": lambda: tiff(VALUES.astype(np.uint16) * 16),
    "14 bits in planes": lambda: tiff(VALUES.transpose(2, 0, 1).astype(np.uint16) * 64, planarconfig="separate"),
    "half floats": lambda: tiff((VALUES / 255).astype(np.float16)),
    "floats to 255": lambda: tiff(VALUES.astype(np.float64), bigtiff=True),
    "saved selection": lambda: tiff(np.dstack([VALUES, 0 * VALUES[..., 0]]) * np.uint16(257), extrasamples=[0]),
    "jpeg xl": lambda: encoded(SCENE, "JXL", lossless=True),
    "raw's preview": lambda: dng(SCENE),
    **{f"{kind} that fades in": lambda kind=kind: animation(kind) for kind in ("GIF", "PNG", "WEBP", "AVIF")},
}


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_shows_the_scene(kind):
    assert gap(FILES[kind]()) < 4


def test_a_raw_file_without_a_useful_preview_is_developed_and_turned():
    upright = np.asarray(load_image(dng(orientation=6)).rotate(90, expand=True), float)
    assert np.corrcoef(upright.ravel(), VALUES.ravel())[0, 1] > 0.9


def test_a_jpeg_that_was_recompressed_as_jpeg_xl_is_turned_once(tmp_path):
    SCENE.rotate(90, expand=True).save(tmp_path / "a.jpg", exif=oriented(6), quality=95)
    assert gap(encoded(Image.open(tmp_path / "a.jpg"), "JXL", lossless_jpeg=True)) < 4


@pytest.mark.parametrize("scale", [np.uint16(257), np.float32(1)])
def test_a_small_thing_on_black_keeps_its_colours(scale):
    night = Image.new("RGB", (1000, 800))
    night.paste(SCENE)
    assert np.array_equal(load_image(tiff(np.asarray(night) * scale)), night)


def test_a_highlight_does_not_darken_the_rest():
    values = np.asarray(SCENE.convert("L"), np.float32) / 255
    values[0, :3] = 40, np.inf, np.nan
    assert gap(tiff(values), SCENE.convert("L")) < 1


def test_an_ordinary_jpeg_keeps_pillows_pixels():
    data = encoded(SCENE, "JPEG", icc_profile=p3_profile())
    assert gap(data, Image.open(io.BytesIO(data))) == 0


def p3_profile():
    return pyvips.Image.black(1, 1, bands=3).icc_transform("p3", input_profile="srgb").get("icc-profile-data")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("stored", [1, 6, 3])
def test_a_sidecars_orientation_replaces_the_files(tmp_path, kind, stored):
    (tmp_path / "a.jpg").write_bytes(encoded(SCENE.rotate(-90, expand=True), kind, exif=oriented(stored), quality=95))
    (tmp_path / "a.xmp").write_text(
        '<RDF xmlns="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:t="http://ns.adobe.com/tiff/1.0/">'
        "<Description><t:Orientation>8</t:Orientation></Description></RDF>"
    )
    assert gap(tmp_path / "a.jpg") < 4
    assert load_image(tmp_path / "a.jpg").info["full_size"] == SCENE.size


@pytest.mark.parametrize(("colour", "background"), [("white", 96), ("ivory", 96), ("black", 255), ("red", 255)])
def test_a_cut_out_gets_a_background_that_shows_it(colour, background):
    cut_out = Image.new("RGBA", (200, 150))
    ImageDraw.Draw(cut_out).ellipse((50, 30, 150, 120), colour)
    image = load_image(encoded(cut_out, "PNG"))
    assert image.getpixel((0, 0)) == (background,) * 3
    assert not is_blank(image)


def test_only_a_picture_that_shows_nothing_is_blank():
    lens_cap = Image.fromarray(np.random.default_rng(0).integers(2, 9, (600, 800, 3), np.uint8))
    assert is_blank(lens_cap)
    assert is_blank(load_image(Image.new("RGBA", (9, 9))))
    ImageDraw.Draw(lens_cap).ellipse((90, 90, 94, 94), "white")
    assert not is_blank(lens_cap)


@pytest.mark.parametrize("size", [(8, 8), (96, 64), (256, 256), (1, 700), (641, 13), (9000, 2)])
@pytest.mark.parametrize("container", [False, True])
def test_a_jpeg_xl_header_tells_the_size(size, container):
    assert read_jxl_header(encoded(Image.new("L", size), "JXL", use_container=container, effort=1)) == (size, 1)


def claimed_png(width, height, interlaced=0):
    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(b"")) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    "data",
    [
        claimed_png(100_000_000, 1),
        claimed_png(1, 100_000_000),
        claimed_png(70_000, 2),
        claimed_png(60_000, 60_000),
        claimed_png(8000, 8000, interlaced=1),
        tiff(np.zeros((1, 70_000), np.uint8)),
        encoded(Image.new("1", (70_000, 1)), "BMP"),
        b"\xff\x0a" + (0b110 | 19_999 << 3 | 1 << 33 | 1 << 36).to_bytes(12, "little"),
    ],
    ids=range(8),
)
def test_a_thin_or_huge_picture_is_refused_by_its_header(data):
    with pytest.raises(TooLarge, match=r"big\.png: too large"):
        decode_image(data, "big.png")


def test_a_large_transparent_png_is_read_in_little_memory(tmp_path):
    large = (pyvips.Image.black(7000, 7000, bands=4) + [200, 30, 30, 255]).cast("uchar")  # noqa: RUF005
    large.copy(interpretation="srgb").pngsave(tmp_path / "large.png", compression=1)
    script = """if True:
        import psutil, sys
        from nocrek.photos.images import load_image
        before, image = psutil.Process().memory_info().rss, load_image(sys.argv[1])
        peak = next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if "VmHWM" in line)
        print(*image.size, *image.info["full_size"], *image.getpixel((5, 5)), peak - before)"""
    *facts, added = map(int, subprocess.check_output([sys.executable, "-c", script, tmp_path / "large.png"]).split())
    assert facts == [1000, 1000, 7000, 7000, 200, 30, 30]
    assert added < 150 << 20  # The pixels alone have 196 MB.


@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_gives_a_picture_or_an_error(kind):
    data, random = FILES[kind](), np.random.default_rng(0)
    for place in random.integers(min(len(data), 400), size=6):
        try:
            assert load_image(data[:place] + random.bytes(1) + data[place + 1 :]).mode == "RGB"
        except NocrekError as error:
            assert str(error).startswith("image bytes: ")
