"""The plan of a run of the LED microscope."""

from PyQt6.QtWidgets import QCheckBox

from drivers.leds import PRIMARIES
from labapp.gui.layouts import FormRows, create_row
from labapp.gui.plan_form import RunForm
from labapp.gui.saved_settings import bind_settings
from labapp.gui.widgets import KeyedComboBox, Label, NumberField
from labapp.plan import Plan
from models.optics.geometry import MAX_FRAME_PX

MODES = {"fpm": "Fourier ptychography", "dpc": "Differential phase contrast"}
LED_LAYOUTS = {"all": "Full array", "grid": "A central grid", "rings": "Rings"}
DEFAULT_ROI_PX = 256


class FpmForm(RunForm):
    """One frame for each LED and colour, or for each half of the bright field."""

    def __init__(self) -> None:
        super().__init__("fpm")
        self.mode = KeyedComboBox(MODES, "One frame for each LED, or four half-array frames")
        self.leds = KeyedComboBox(LED_LAYOUTS, "The LEDs to use, one for each frame")
        self.led_size = NumberField(0, (0, 99), "LEDs along a side, or rings", none_text="maximum")
        self.colours = {colour: QCheckBox(colour.title()) for colour in PRIMARIES}
        for box in self.colours.values():
            box.setToolTip("Repeat the LEDs in each ticked colour; with none, use the profile's")
            box.toggled.connect(self.changed)
        self._colour_row = create_row(*self.colours.values())
        self.roi_size = NumberField(DEFAULT_ROI_PX, (1, MAX_FRAME_PX), "The side of a frame", "px")
        tip = "{} from the optical axis to the ROI's centre. The live view can set it"
        limits = -MAX_FRAME_PX, MAX_FRAME_PX
        self.offsets = [NumberField(0, limits, tip.format(a), "px") for a in ("Rows", "Columns")]
        rows = {"Mode": self.mode, "LEDs": self.leds, "Size": self.led_size}
        region: FormRows = {"ROI size": self.roi_size, "ROI offset": create_row(*self.offsets)}
        self._add_rows(
            {**rows, "Colours": self._colour_row, **region},
            mode=self.mode,
            leds=self.leds,
            size=self.led_size,
            frame_px=self.roi_size,
        )
        bind_settings("fpm", **{str(colour): box for colour, box in self.colours.items()})
        self.coverage_label = Label()
        self._rows.addRow(self.coverage_label)
        self.changed.connect(self._update_rows)
        self._update_rows()

    def get_plan(self) -> Plan:
        mode, layout = self.mode.currentData(), self.leds.currentData()
        values = {
            "mode": mode,
            "frame_px": self.roi_size.value(),
            "frame_offset_px": [field.value() for field in self.offsets],
            "exposure_ms": self.exposure.get_optional_value(),
        }
        if mode == "fpm":
            size = None if layout == "all" else self.led_size.get_optional_value()
            values["illumination"] = {"layout": layout, "size": size}
            values["colours"] = [colour for colour, box in self.colours.items() if box.isChecked()]
        return Plan.parse(values, "In the plan")

    def set_region(self, size_px: int, row_offset_px: int, column_offset_px: int) -> None:
        """Set the ROI's size and offset, and emit `changed` once."""
        self.blockSignals(True)
        values = size_px, row_offset_px, column_offset_px
        for field, value in zip([self.roi_size, *self.offsets], values, strict=True):
            field.setValue(value)
        self.blockSignals(False)
        self.changed.emit()

    def _update_rows(self) -> None:
        is_fpm = self.mode.currentData() == "fpm"
        self._rows.setRowVisible(self.leds, is_fpm)
        self._rows.setRowVisible(self._colour_row, is_fpm)
        self._rows.setRowVisible(self.led_size, is_fpm and self.leds.currentData() != "all")
