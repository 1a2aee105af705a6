"""The complex field of a microscope's result, which can be refocused and flattened."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.common.tensors import compute_intensity, to_phasor
from models.optics.background import estimate_background_phase
from models.optics.propagation import propagate_field

WHITE_LEVEL = 0.85
"""The linear level of the clear slide in the colour image, which leaves room for its noise."""
_SUBSTITUTES = {"red": "green", "green": "blue", "blue": "green"}
"""The colour that is shown in the place of one that was not acquired."""


@dataclass(frozen=True, eq=False)
class RecoveredField:
    """One field, or the registered and white-balanced fields of several colours."""

    fields: Tensor
    """Complex, (colours, rows, columns)."""
    pixel_m: float
    wavelengths_m: list[float]
    colours: list[str]
    """Empty for a result in one colour."""
    reference_index: int
    """Of the colour that gives the result's `amplitude` and `phase`."""

    @classmethod
    def from_settings(
        cls, fields: Tensor, settings: Mapping[str, Any], wavelength_m: float
    ) -> Self:
        """Take the geometry from a result's `settings`, and its reference `wavelength_m`."""
        channels = settings.get("colours", [])
        wavelengths_m = [float(one["wavelength_m"]) for one in channels] or [float(wavelength_m)]
        if len(wavelengths_m) != len(fields) or not min(settings["pixel_m"], *wavelengths_m) > 0:
            raise ValueError("its settings do not describe its images")
        names, index = [one["colour"] for one in channels], wavelengths_m.index(wavelength_m)
        return cls(fields, float(settings["pixel_m"]), wavelengths_m, names, index)

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, NDArray[Any]], settings: Mapping[str, Any], wavelength_m: float
    ) -> Self:
        """The inverse of `create_arrays`."""
        prefix = "channel_" if "colours" in settings else ""
        amplitude, phase = (
            torch.from_numpy(np.array(arrays[prefix + name], np.float32, ndmin=3))
            for name in ("amplitude", "phase")
        )
        return cls.from_settings(amplitude * to_phasor(phase), settings, wavelength_m)

    def refocus(self, distance_m: float) -> Self:
        """Return the field of the plane `distance_m` further, in the direction of `defocus_m`."""
        if not distance_m:
            return self
        pairs = zip(self.fields, self.wavelengths_m, strict=True)
        fields = [propagate_field(field, distance_m, m, self.pixel_m) for field, m in pairs]
        return replace(self, fields=torch.stack(fields))

    def flatten_phase(self) -> Self:
        """Return the field with a background phase of zero in each colour."""
        backgrounds = np.stack([estimate_background_phase(field.numpy()) for field in self.fields])
        return replace(self, fields=self.fields * to_phasor(-torch.from_numpy(backgrounds)))

    def create_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the images by their names in a result file."""
        amplitude, phase, index = self.fields.abs(), self.fields.angle(), self.reference_index
        images = {"amplitude": amplitude[index], "phase": phase[index]}
        if self.colours:
            images.update(
                colour=self._render_rgb(), channel_amplitude=amplitude, channel_phase=phase
            )
        return {name: image.numpy() for name, image in images.items()}

    def _render_rgb(self) -> Tensor:
        """Return the transmittance as 8-bit sRGB, (rows, columns, 3)."""
        names = [name if name in self.colours else other for name, other in _SUBSTITUTES.items()]
        linear = compute_intensity(self.fields)[[*map(self.colours.index, names)]]
        linear = linear.mul_(WHITE_LEVEL).clamp_(max=1)
        encoded = (1.055 * linear ** (1 / 2.4) - 0.055).where(linear > 0.0031308, 12.92 * linear)
        return encoded.mul_(255).round_().byte().permute(1, 2, 0).contiguous()
