"""Telling a digit's ink from paper, shadows and specks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from .._checks import Array

_WORKING_SIDE = 256
_CELL = 3  # pixels; marks in neighbouring cells are one piece
_FAINTEST = 0.3  # of the strongest ink; anything fainter is paper, such as ruled lines
_LEAST_SIGNAL_TO_NOISE = 8


def resized(values: Array, factor: float, method: Image.Resampling) -> Array:
    height, width = (max(1, round(length * factor)) for length in values.shape)
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize((width, height), method))


def bounds(mask: Array) -> tuple[slice, slice]:
    rows, columns = ndimage.find_objects(mask.astype(np.uint8))[0]
    return rows, columns


def outline(ink: Array) -> float:
    """The length of the ink's edge, weighted by its contrast."""
    return float(np.hypot(*np.gradient(np.pad(ink, 2))).sum())


def _frame(values: Array) -> Array:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _without_dark_marks(grey: Array) -> Array:
    """A morphological closing: it fills in strokes, and keeps shading and shadows that reach the frame."""
    window = max(grey.shape) // 2 + 1
    closed = ndimage.grey_closing(np.pad(grey, window, mode="edge"), window)
    return np.asarray(closed[window:-window, window:-window])


def _contrasts(grey: Array) -> Iterator[Array]:
    """How far each pixel stands out, under each guess at what the paper is. The brightest pixel is 1."""
    frame = _frame(grey)
    level, slack = np.median(frame), 0.03 * np.ptp(grey)
    from_plain = abs(grey - level)
    # In a tight crop, strokes run along the frame as shadows would. Only plain paper tells them apart.
    if np.median(abs(frame - level)) < slack:
        yield from_plain
        if np.ptp(frame) < 2 * slack and np.quantile(from_plain, 0.7) < slack:
            return  # a drawing, which leaves no doubt
    paper = _without_dark_marks(grey)
    # A shadow dims the ink's contrast as much as it dims the paper.
    yield (paper - grey) / np.maximum(paper, 0.4)
    yield grey + _without_dark_marks(-grey)


def _pieces(mask: Array) -> Array:
    """A number from 1 for each connected piece of the mask, and 0 elsewhere."""
    rows, columns = np.mgrid[: mask.shape[0], : mask.shape[1]] // _CELL
    cells = np.zeros((rows.max() + 1, columns.max() + 1), bool)
    cells[rows[mask], columns[mask]] = True
    labels, _ = ndimage.label(cells, np.ones((3, 3)))
    return np.asarray(labels[rows, columns] * mask)


@dataclass
class _Reading:
    ink: Array  # zero outside the digit
    several: bool

    def likeness(self, slope: Array) -> float:
        """Greatest for long, thin marks with an edge in the picture all the way round.

        The hollows of a digit are open on one side, and the sheet under it is not thin.
        """
        mask = self.ink > self.ink.max() / 2
        rim = mask & ndimage.maximum_filter(~mask, 3)
        box = mask[bounds(mask)]
        is_sheet = _frame(box).mean() > 0.65 and min(box.shape) > max(mask.shape) / 4
        if is_sheet or not rim.any():
            return 0.0
        edge = ndimage.maximum_filter(slope, 3)[rim]
        return float(edge.sum() ** 2 / mask.sum() * np.quantile(edge, 0.25) ** 2)


def _gap(a: slice, b: slice) -> int:
    return int(max(a.start - b.stop, b.start - a.stop))


def _read(contrast: Array, grain: int) -> _Reading | None:
    """The heaviest mark and the pieces that belong to it; None if nothing stands out."""
    ink = contrast - np.quantile(contrast, 0.3)
    noise = np.median(abs(np.diff(contrast[::grain, ::grain].ravel())))
    if ink.max() <= np.clip(_LEAST_SIGNAL_TO_NOISE * noise, 1e-3, 0.5):
        return None
    labels = _pieces(ink > _FAINTEST * ink.max())
    masses = np.bincount(labels.ravel(), ink.ravel())
    masses[0] = 0
    # Marks that touch the frame are clutter, if there is a fair one that does not.
    inner = masses.copy()
    inner[_frame(labels)] = 0
    if inner.max() > 0.3 * masses.max():
        masses = inner
    main, *others = (label for label in np.argsort(-masses)[:20] if masses[label] > 0.02 * masses.max())
    digit, several = labels == main, False
    for label in others:
        piece = labels == label
        (rows, columns), (its_rows, its_columns) = bounds(digit), bounds(piece)
        height, its_height = rows.stop - rows.start, its_rows.stop - its_rows.start
        extent = max(height, columns.stop - columns.start)
        gap = max(_gap(rows, its_rows), _gap(columns, its_columns))
        weight = masses[label] / masses[main]
        if weight > 0.25 and its_height > 0.7 * height and gap > 0.1 * extent:
            several = True
        elif gap < min(2 * weight, 0.4) * extent:  # the smaller a piece, the nearer it must be
            digit |= piece
    with_soft_edge = ndimage.maximum_filter(digit, 5)
    return _Reading(ink.clip(min=0) * with_soft_edge, several)


def find_digit(grey: Array) -> Array:
    """The digit's ink, from 0 up, on a blank ground."""
    factor = _WORKING_SIDE / max(grey.shape)
    small = resized(grey - min(grey.min(), 0), factor, Image.Resampling.BILINEAR)
    if min(small.shape) < 4 or np.ptp(small) <= 1e-4 * small.max():
        raise ValueError("found no digit: the picture is blank")
    small = small / small.max()
    # Enlarging spreads a pixel's noise over its neighbours.
    readings = [reading for ink in _contrasts(small) if (reading := _read(ink, min(math.ceil(factor), 16)))]
    if not readings:
        raise ValueError("found no digit: nothing stands out from the background")
    slope = np.hypot(*np.gradient(small))
    best = max(readings, key=lambda reading: reading.likeness(slope))
    if best.several:
        raise ValueError("found several separate marks; crop the picture to one digit")
    box = bounds(best.ink > 0)
    extent = max(side.stop - side.start for side in box)
    if factor < 1 and extent < _WORKING_SIDE / 4:  # look again, closer
        margin = extent / 2
        rows, columns = (
            slice(max(0, int((side.start - margin) / factor)), int((side.stop + margin) / factor))
            for side in box
        )
        return find_digit(grey[rows, columns])
    return best.ink
