"""Whether a picture shows anything, which frame of an animation does, and which background lets it."""

import numpy as np
from PIL import Image, ImageFilter, ImageStat

_SIDE = 128
_UNSEEN = 4
"""Values out of 255 that differ by no more than this look the same."""
_NEARLY_WHITE, _GREY = 215, (96, 96, 96)
_MOST_FRAMES, _MOST_FRAME_PIXELS, _FRAMES_COMPARED = 500, 40_000_000, 16


def is_blank(image: Image.Image) -> bool:
    """Whether a decoded photo is of one colour, apart from noise. It may have been scaled."""
    small = image.resize((min(_SIDE, image.width), min(_SIDE, image.height)), Image.Resampling.BOX)
    return bool(np.ptp(np.asarray(small), axis=(0, 1)).max() <= _UNSEEN)


def telling_frame(animation: Image.Image) -> Image.Image:
    """Return the first frame, unless the animation starts blank or fades in."""
    count = min(getattr(animation, "n_frames", 1), _MOST_FRAMES)
    count = min(count, _MOST_FRAME_PIXELS // (animation.width * animation.height))  # Each frame builds on the last.
    best = animation.convert("RGBA")
    for number in np.unique(np.linspace(0, count - 1, _FRAMES_COMPARED, dtype=int))[1:]:
        try:
            animation.seek(int(number))
            frame = animation.convert("RGBA")
        except (OSError, EOFError, SyntaxError):  # A viewer shows the frames before the damage.
            break
        if _contrast(frame) > 1.5 * _contrast(best):
            best = frame
    return best


def _contrast(frame: Image.Image) -> float:
    small = frame.resize((_SIDE, _SIDE), Image.Resampling.NEAREST).convert("RGBa")
    return max(ImageStat.Stat(small).stddev)


def on_background(colours: Image.Image, alpha: Image.Image) -> Image.Image:
    """Put a cut-out on white, or on grey if much of its outline would vanish on white."""
    small = Image.merge("RGBA", (*colours.split(), alpha)).resize((_SIDE, _SIDE), Image.Resampling.BOX)
    opacity = small.getchannel("A")
    outline = np.asarray(opacity, float) * (255 - np.asarray(opacity.filter(ImageFilter.MinFilter(3))))
    vanishing = outline[np.asarray(small)[..., :3].min(-1) > _NEARLY_WHITE].sum()
    background = Image.new("RGB", colours.size, _GREY if vanishing > outline.sum() / 4 else "white")
    return Image.composite(colours, background, alpha)
