"""The state of each device: real, simulated or missing."""

from functools import partial

from PyQt6.QtWidgets import QGridLayout, QGroupBox

from labapp.bench import DEVICE_KINDS, DEVICE_TITLES, DeviceKind
from labapp.gui import theme
from labapp.gui.bench_controller import BenchController
from labapp.gui.widgets import Button, Label


class DevicesPanel(QGroupBox):
    """Shows the devices and the calibration, and switches devices between real and simulated."""

    def __init__(self, controller: BenchController) -> None:
        super().__init__("Devices")
        self._controller, self.calibration_label = controller, Label()
        self.states, self.details = ({kind: Label() for kind in DEVICE_KINDS} for _ in range(2))
        self.switches: dict[DeviceKind, Button] = {}
        self.reconnect_button = Button("Reconnect", controller.reconnect_devices, "Reopen devices")
        grid = QGridLayout(self)
        grid.setColumnStretch(1, 1)
        grid.setVerticalSpacing(3)
        for index, kind in enumerate(DEVICE_KINDS):
            self.switches[kind] = Button("", partial(controller.toggle_simulated, kind))
            grid.addWidget(Label(DEVICE_TITLES[kind], wraps=False), 2 * index, 0)
            grid.addWidget(self.states[kind], 2 * index, 1)
            grid.addWidget(self.switches[kind], 2 * index, 2)
            grid.addWidget(self.details[kind], 2 * index + 1, 0, 1, 3)
        grid.addWidget(self.calibration_label, 2 * len(DEVICE_KINDS), 0, 1, 2)
        grid.addWidget(self.reconnect_button, 2 * len(DEVICE_KINDS), 2)
        controller.changed.connect(self._show_states)
        self._show_states()

    def _show_states(self) -> None:
        controller = self._controller
        self.reconnect_button.set_disabled_reason(controller.busy_reason)
        colour = theme.GOOD if controller.calibration else theme.CAUTION
        self.calibration_label.set_message(controller.calibration_state, colour)
        for kind, switch in self.switches.items():
            state, colour, detail = self._describe_device(kind)
            self.states[kind].set_message(state, colour)
            self.details[kind].set_message(detail, theme.DIM)
            self.details[kind].setVisible(bool(detail))
            switch.setText("Use real" if kind in controller.options.simulated else "Use simulated")
            switch.set_disabled_reason(controller.busy_reason)

    def _describe_device(self, kind: DeviceKind) -> tuple[str, str, str]:
        """Return the state, its colour and a line of detail."""
        identity = self._controller.identities.get(kind)
        if identity and identity.simulated:
            return "simulated", theme.CAUTION, ""
        if identity:
            return "real", theme.GOOD, f"{identity.model}, serial {identity.serial}"
        if kind not in self._controller.missing:
            return "opening…", theme.DIM, ""
        if getattr(self._controller.options.profile, kind) is None:
            return "not in the profile", theme.DIM, ""
        return "missing", theme.BAD, self._controller.missing[kind]
