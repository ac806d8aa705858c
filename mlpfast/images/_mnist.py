"""Giving a digit the size, stroke and place that it would have in MNIST."""

import numpy as np
from PIL import Image
from scipy import ndimage

from .._checks import Array
from ._ink import bounds, outline, resized

SIDE, BOX = 28, 20
_FINE_BOX = 8 * BOX
_THINNEST_STROKE = 0.11  # of the digit's longer side


def _full_strength(ink: Array) -> Array:
    """Scaled so that the body of the stroke is 1 and the paper's grain is 0."""
    body = np.quantile(ink[ink > 0.3 * ink.max()], 0.7)
    return np.asarray(((ink / body - 0.1) / 0.9).clip(0, 1))


def _fitted(ink: Array, box: int) -> Array:
    ink = ink[bounds(ink > 0.2)]
    return resized(ink, box / max(ink.shape), Image.Resampling.HAMMING).clip(0, 1)


def as_mnist(ink: Array) -> Array:
    ink = _fitted(_full_strength(ink), _FINE_BOX)
    # A pen line on a large sheet would fade to nothing in 20 pixels.
    stroke = 2 * ink.sum() / outline(ink)
    if (extra := round(_THINNEST_STROKE * _FINE_BOX - stroke)) > 0:
        ink = _full_strength(ndimage.maximum_filter(np.pad(ink, extra), extra + 1))
    digit = _fitted(ink, BOX)
    # MNIST's centres of mass lie at index 14, to the nearest pixel.
    top, left = (
        min(max(round(SIDE // 2 - middle), 0), SIDE - length)
        for middle, length in zip(ndimage.center_of_mass(digit), digit.shape, strict=True)
    )
    image = np.zeros((SIDE, SIDE), np.float32)
    image[top : top + digit.shape[0], left : left + digit.shape[1]] = digit
    return image
