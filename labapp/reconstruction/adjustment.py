"""Refocusing a microscope's result, and flattening its background phase."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from labapp.storage import hdf5, results
from labapp.storage.atomic_write import OutputFile
from labapp.storage.layout import Arrays
from models.common.device import CPU
from models.common.errors import InputError
from models.common.memory import require_memory
from models.common.settings import Settings
from models.optics.recovered_field import RecoveredField

_MEMORY_FACTOR = 8  # over the size of the file's arrays


class Adjustment(Settings):
    """The changes to a result. Its attribute `adjustment` holds their total."""

    refocus_um: float = Field(0, ge=-1e5, le=1e5)
    flatten_phase: bool = False


@dataclass(frozen=True, eq=False)
class MicroscopeResult:
    """An FPM or DPC result, in memory."""

    path: Path
    attributes: dict[str, Any]
    arrays: Arrays
    field: RecoveredField
    applied: Adjustment
    """The adjustment that the file already holds."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the result file `path`; raise InputError unless it is of FPM or DPC."""
        with hdf5.open_for_reading(path) as file, hdf5.translate_read_errors(path):
            attributes, stored = results.read_structure(file, path)
            settings = attributes.get("settings", {})
            if "pixel_m" not in settings or "wavelength_m" not in attributes:
                raise InputError(
                    f"{path} is not an FPM or DPC result that states its wavelength. If it is an "
                    "FPM result of labapp 0.1.0, reconstruct its stack again."
                )
            require_memory(_MEMORY_FACTOR * sum(array.nbytes for array in stored.values()), CPU)
            arrays = {name: array[0] for name, array in stored.items()}
            field = RecoveredField.from_arrays(arrays, settings, attributes["wavelength_m"])
            applied = Adjustment.parse(attributes.get("adjustment", {}), f"In {path}")
        return cls(path, attributes, arrays, field, applied)

    def compute_arrays(self, adjustment: Adjustment) -> Arrays:
        """Return all arrays, with `adjustment` applied to the images."""
        if adjustment == Adjustment():
            return self.arrays
        field = self.field.refocus(adjustment.refocus_um * 1e-6)
        field = field.flatten_phase() if adjustment.flatten_phase else field
        return {**self.arrays, **field.create_arrays()}

    def write_adjusted(self, output: OutputFile, adjustment: Adjustment) -> dict[str, Any]:
        """Write the result with `adjustment` applied, and return a summary."""
        total = {
            "refocus_um": self.applied.refocus_um + adjustment.refocus_um,
            "flatten_phase": self.applied.flatten_phase or adjustment.flatten_phase,
        }
        output.require_space(sum(array.nbytes for array in self.arrays.values()))
        arrays = self.compute_arrays(adjustment)
        with results.create_result_file(
            output, 1, self.attributes | {"adjustment": total}
        ) as write:
            write(0, arrays)
        return {"file": str(output.path), **total, "simulated": self.attributes.get("simulated")}


def adjust_result(
    source: str | PathLike[str],
    out: str | PathLike[str],
    *,
    refocus_um: float = 0,
    flatten_phase: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the FPM or DPC result `source` to `out`, refocused or with a flat background phase.

    `refocus_um` is a distance in air, with the sign of the result's `defocus_m`.
    """
    adjustment = Adjustment(refocus_um=refocus_um, flatten_phase=flatten_phase)
    if adjustment == Adjustment():
        raise InputError("Nothing would change: set `refocus_um`, `flatten_phase` or both.")
    output = OutputFile(out, overwrite, [source])
    return MicroscopeResult.read(Path(source)).write_adjusted(output, adjustment)
