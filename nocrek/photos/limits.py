"""How large a photo may be. Each limit is checked on the file's header, before any pixel is decoded."""

from nocrek.errors import TooLarge

MAX_BYTES = 256 << 20
"""An uncompressed RAW file of 100 megapixels has 200 MB."""
MAX_SIDE = 65_535
"""As in a JPEG."""
MAX_STREAMED_WIDTH = 32_768
"""For a large PNG or TIFF, of which some hundred rows are in memory at a time."""
MAX_PIXELS = 120_000_000
MAX_JPEG_PIXELS = 250_000_000
"""Phones save 200 megapixels. A JPEG that is not progressive is decoded straight to a smaller size."""
MAX_WHOLE_PIXELS = 50_000_000
"""For GIF, BMP, WebP and interlaced PNG. They are held in memory at full size, and no camera writes them."""


def require_within(size: tuple[int, int], pixels: int = MAX_PIXELS, widest: int = MAX_SIDE) -> None:
    width, height = size
    limits = {
        f"{widest:,} pixels across": width <= widest,
        f"{MAX_SIDE:,} pixels down": height <= MAX_SIDE,
        f"{pixels // 10**6} megapixels": width * height <= pixels,
    }
    if passed := [limit for limit, kept in limits.items() if not kept]:
        raise TooLarge(f"too large: {width:,} × {height:,} is past this type's limit of {passed[0]}")
