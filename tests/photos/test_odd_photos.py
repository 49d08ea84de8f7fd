"""Photos that a viewer shows, whatever is wrong with the rest of the file."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from nocrek import NocrekError
from nocrek.errors import TooLarge
from nocrek.photos.files import photos_in
from nocrek.photos.images import decode_image, load_image

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8))
BYTE, ASCII, SHORT, LONG, FLOAT = 1, 2, 3, 4, 11
SIDEWAYS = (0x0112, SHORT, 1, b"\6\0")


def encoded(kind, image=PHOTO, **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def exif(*tags):
    """From (tag, type, count, value) tuples. Pillow would refuse to write the wrong types."""
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in sorted(tags))
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)


def with_segment(jpeg, marker, body):
    return jpeg[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body + jpeg[2:]


def with_chunk(png, kind, body, at=33, checksum=None):
    checksum = zlib.crc32(kind + body) if checksum is None else checksum
    return png[:at] + struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum) + png[at:]


def pixels(data):
    return np.asarray(load_image(data))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_ordinary_photo_is_turned_once_and_as_pillow_turns_it(kind, orientation):
    data = encoded(kind, exif=exif((0x0112, SHORT, 1, bytes([orientation]))))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert np.array_equal(pixels(data), expected)
    assert np.array_equal(pixels(load_image(data)), expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "tags",
    [
        [SIDEWAYS, (0x011A, ASCII, 3, b"72"), (0x0128, SHORT, 1, b"\2")],
        [SIDEWAYS, (0x011A, ASCII, 2, b"7"), (0x0128, SHORT, 1, b"\2")],
        [SIDEWAYS, (0x010F, FLOAT, 1, struct.pack("<f", 1.5)), (0x8825, ASCII, 3, b"no")],
        [SIDEWAYS, (0x8769, LONG, 1, b"\xff\xff\xff\x7f")],
        [(0x0112, ASCII, 2, b"6")],
        [(0x0112, BYTE, 1, b"\6")],
    ],
)
def test_a_tag_of_the_wrong_type_costs_neither_the_photo_nor_its_turn(kind, tags):
    assert np.array_equal(pixels(encoded(kind, exif=exif(*tags))), pixels(encoded(kind, exif=exif(SIDEWAYS))))


@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "TIFF"])
def test_a_resolution_given_as_text_is_ignored(kind):
    tags = Image.Exif()
    tags.update({0x0112: 6, 0x0128: 3, 0x0131: "72"})
    clean = encoded(kind, exif=tags.tobytes())
    order = "<HH" if kind == "TIFF" else ">HH"
    odd = clean.replace(struct.pack(order, 0x0131, ASCII), struct.pack(order, 0x011A, ASCII), 1)
    assert odd != clean
    assert load_image(odd).size == (48, 64)
    assert np.array_equal(pixels(odd), pixels(clean))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_unreadable_exif_is_ignored(kind):
    assert np.array_equal(pixels(encoded(kind, exif=b"Exif\0\0nonsense")), pixels(encoded(kind)))


@pytest.mark.parametrize(
    ("marker", "body"),
    [(0xE2, b"ICC_PROFILE\0"), (0xE0, b"JFIF"), (0xED, b"Photoshop 3.0\x008BIM\4\4"), (0xE2, b"MPF\0x")],
)
def test_a_broken_jpeg_segment_is_ignored(marker, body):
    clean = encoded("JPEG", exif=exif(SIDEWAYS))
    assert np.array_equal(pixels(with_segment(clean, marker, body)), pixels(clean))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda png: with_chunk(png, b"iCCP", b"big\0\0" + zlib.compress(bytes(3 << 20))),
        lambda png: with_chunk(png, b"zTXt", b"notes\0\0" + zlib.compress(bytes(3 << 20)), at=len(png) - 12),
        lambda png: with_chunk(png, b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * (3 << 20))),
        lambda png: with_chunk(png, b"tEXt", b"a\0b", checksum=1),
        lambda png: with_chunk(png, b"pHYs", b"\1"),
        lambda png: png[:-12],
        lambda png: png[:-5],
    ],
)
def test_large_broken_or_missing_png_chunks_are_ignored(spoil):
    clean = encoded("PNG", exif=exif(SIDEWAYS), transparency=PHOTO.getpixel((0, 0)))
    assert np.array_equal(pixels(spoil(clean)), pixels(clean))
    with pytest.raises(NocrekError, match="corrupt image"):
        load_image(spoil(clean)[:6000])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_not_its_picture(options):
    whole = encoded("JPEG", exif=exif(SIDEWAYS), **options)
    for lost in (1, 2):
        assert np.array_equal(pixels(whole[:-lost]), pixels(whole))
    for lost in range(8, 260):
        with pytest.raises(NocrekError, match="corrupt image"):
            decode_image(whole[:-lost], "cut.jpg", at_least=1)


def claiming(width, height, **options):
    """A JPEG whose header gives this size. Decoders fill in what its data lacks."""
    return encoded("JPEG", Image.new("L", (264, 8)), **options).replace(
        struct.pack(">HH", 8, 264), struct.pack(">HH", height, width), 1
    )


def test_a_phones_200_megapixels_are_decoded_small():
    assert load_image(claiming(16320, 12240)).size == (2040, 1530)
    for data in (claiming(16320, 12240, progressive=True), claiming(60000, 60000)):
        with pytest.raises(TooLarge, match="megapixels"):
            load_image(data)


def test_a_scan_skips_system_folders_and_none_of_the_users(tmp_path):
    system = ["@eaDir/a.jpg", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot", ".@__thumb", "$RECYCLE.BIN"]
    system += ["System Volume Information", ".Trash-1000", ".Trashes", ".zfs", "~snapshot", "__MACOSX", ".thumbnails"]
    own = ["#1 trip", "$ale", ".22 range", "@home", "Recycled", "Snapshots", "_best", "recycle", "~old"]
    root = tmp_path / "#recycle"  # A folder that is asked for by name is read.
    for folder in [*own, *system, *(f"@home/{name}" for name in system)]:
        (root / folder).mkdir(parents=True)
        (root / folder / "a.jpg").touch()
    assert photos_in(root) == [root / folder / "a.jpg" for folder in own]
