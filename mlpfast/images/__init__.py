"""From a drawing or photo of one digit to an image like MNIST's. Needs the `images` extra."""

import os

from .._checks import Array
from .._extras import needs_extra

with needs_extra("images"):
    from ._files import read_grey
    from ._ink import find_digit
    from ._mnist import as_mnist

__all__ = ["read_digit"]


def read_digit(path: str | os.PathLike[str]) -> Array:
    """The one digit in a picture file, as float32 (28, 28) with 0 for blank and 1 for full ink.

    As in MNIST, it is fitted into 20 x 20 and centred by mass. It may be dark on light or light on dark.
    """
    grey = read_grey(path)
    try:
        return as_mnist(find_digit(grey))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
