"""From a picture file of any mode to upright grey values."""

import os
import warnings

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from .._checks import Array

# Not all that Pillow knows: for some formats it runs other programs.
FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")
_LONGEST_SIDE = 2048
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_grey(path: str | os.PathLike[str]) -> Array:
    with open(os.path.expanduser(path), "rb") as file, warnings.catch_warnings():
        # Pillow warns at 89 million pixels, which phones exceed, and refuses at twice that.
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(file, formats=FORMATS)
            image.draft(None, (_LONGEST_SIDE // 2, _LONGEST_SIDE // 2))
            image.load()
            # ImageOps.exif_transpose also writes the other tags back, and fails on one of the wrong type.
            method = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            grey = _grey(image if method is None else image.transpose(method))
        except UnidentifiedImageError:
            raise ValueError(f"{path} is not a picture in one of the formats {', '.join(FORMATS)}") from None
        except Image.DecompressionBombError as error:
            raise ValueError(f"{path} is too large: {error}") from None
        except (OSError, SyntaxError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None
    if not np.isfinite(grey).all():
        raise ValueError(f"{path} has pixels that are NaN or infinite")
    return grey


def _reduced(image: Image.Image) -> Array:
    return np.asarray(image.reduce(-(-max(image.size) // _LONGEST_SIDE)), np.float32)


def _grey(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):  # converting these to "L" would clip them at 255
        return _reduced(Image.fromarray(np.asarray(image, np.float32)))
    if not image.has_transparency_data:
        return _reduced(image.convert("L"))
    both = _reduced(image.convert("RGBA").convert("LA"))
    grey, alpha = both[..., 0], both[..., 1] / 255
    opaque = alpha > alpha.max() / 2
    if not opaque.any():
        return alpha
    # What is opaque is the stroke itself, unless it is a whole sheet with marks on it.
    paper = np.median(grey[opaque])
    filled = opaque.sum() / (opaque.any(axis=0).sum() * opaque.any(axis=1).sum())
    if opaque.all() or (filled > 0.75 and abs(grey[opaque] - paper).max() > 48):
        return np.asarray(paper + alpha * (grey - paper), np.float32)
    return np.asarray(255 * alpha)
