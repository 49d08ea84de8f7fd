"""The size and orientation of a JPEG XL file (ISO/IEC 18181). Pillow's plugin tells them only after decoding it."""

import struct

JXL_STARTS = (b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n")
_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}


def read_jxl_header(data: bytes) -> tuple[tuple[int, int], int]:
    """Return the width and height, and the EXIF orientation."""
    start = _codestream_start(data) + len(JXL_STARTS[0])
    bits = int.from_bytes(data[start : start + 12], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (1 + take(5)) if in_eighths else 1 + take((9, 13, 18, 30)[take(2)])

    in_eighths = take(1)
    height, ratio = side(), _RATIOS.get(take(3))
    width = height * ratio[0] // ratio[1] if ratio else side()
    has_orientation = not take(1) and take(1)  # The flags all_default and extra_fields.
    return (width, height), 1 + take(3) if has_orientation else 1


def _codestream_start(data: bytes) -> int:
    start = 0
    while data.startswith(JXL_STARTS[1]):
        length, kind, long_length = struct.unpack_from(">I4sQ", data, start)
        if kind in (b"jxlc", b"jxlp"):
            return start + (16 if length == 1 else 8) + (4 if kind == b"jxlp" else 0)
        start += max(8, long_length if length == 1 else length)
    return start
