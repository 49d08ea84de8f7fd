import io

import numpy as np
import pytest
from PIL import Image

from nocrek import NocrekError
from nocrek.photos.files import photos_in
from nocrek.photos.images import load_image

RAMP = np.tile(np.linspace(20, 235, 96).astype(np.uint8), (64, 1))
GREY = Image.fromarray(RAMP)


def encoded(image, kind, **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def sideways(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(GREY.convert("RGB").rotate(90, expand=True), kind, exif=exif.tobytes())


FILES = {
    "grey": lambda: encoded(GREY, "JPEG"),
    "cmyk": lambda: encoded(GREY.convert("CMYK"), "JPEG"),
    "palette": lambda: encoded(GREY.convert("P"), "GIF"),
    "alpha": lambda: encoded(Image.merge("LA", [Image.new("L", GREY.size), Image.fromarray(255 - RAMP)]), "PNG"),
    "16-bit png": lambda: encoded(Image.fromarray(RAMP.astype(np.uint16) * 257), "PNG"),
    "16-bit tiff": lambda: encoded(Image.fromarray(RAMP.astype(np.uint16) * 257), "TIFF"),
    "16-bit zstd": lambda: encoded(Image.fromarray(RAMP.astype(np.uint16) * 257), "TIFF", compression="zstd"),
    "webp": lambda: encoded(GREY, "WEBP"),
    "rotated jpeg": lambda: sideways("JPEG"),
    "rotated heic": lambda: sideways("HEIF"),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_picture(kind):
    image = load_image(FILES[kind]())
    assert (image.mode, image.size) == ("RGB", GREY.size)
    assert np.abs(np.asarray(image, dtype=float) - RAMP[..., None]).mean() < 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<html>", "not an image"),
        (lambda: encoded(GREY, "JPEG")[:-60], "corrupt"),
        (lambda: encoded(Image.new("1", (12_000, 11_000)), "PNG"), "120 megapixels"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, message):
    (tmp_path / "bad.jpg").write_bytes(content())
    with pytest.raises(NocrekError, match=rf"bad\.jpg: .*{message}"):
        load_image(tmp_path / "bad.jpg")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(257 << 20)
    with pytest.raises(NocrekError, match="limit of 256 MB"):
        load_image(tmp_path / "huge.jpg")


def test_folders_give_their_photos_only(tmp_path):
    (tmp_path / "trip").mkdir()
    for name in ("A.JPG", "trip/b.HEIC", "._A.JPG", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in photos_in(tmp_path)] == ["A.JPG", "b.HEIC"]
