"""All 16 bits of colour images, of which Pillow keeps only the high 8."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from models.common.errors import InputError

_OPPOSITE_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_16_bit_colour(content: bytes, path: Path) -> NDArray[np.uint16]:
    """Return (rows, columns, 3) of a PNG or TIFF. The opposite byte order gives the low bytes."""
    high, low = (PIL.Image.open(io.BytesIO(content), formats=["PNG", "TIFF"]) for _ in range(2))
    for index, tile in enumerate(low.tile):
        mode, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not (match := re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(mode))):
            raise InputError(f"labapp cannot decode {path} ({mode}); save it as greyscale.")
        low.tile[index] = tile._replace(args=(match[1] + _OPPOSITE_BYTE_ORDERS[match[2]], *others))
    return (np.asarray(high).astype(np.uint16) << 8 | np.asarray(low))[..., :3]
