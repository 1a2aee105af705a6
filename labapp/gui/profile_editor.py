"""A text editor for the profile. It validates every edit, and saves the text unchanged."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PyQt6.QtGui import QFontDatabase
from PyQt6.QtWidgets import QDialog, QPlainTextEdit, QWidget

from labapp.gui import theme
from labapp.gui.banner import format_error
from labapp.gui.bench_controller import BenchController
from labapp.gui.layouts import create_column, create_form, create_row
from labapp.gui.paths import make_unique_path
from labapp.gui.widgets import Button, Label, PathField
from labapp.profile import MAX_BYTES, Profile, get_default_profile_path
from labapp.storage.atomic_write import OutputFile
from models.common.errors import InputError, LabError

OPTIONAL_KEYS = "Optional: slm.screen, camera.serial, camera.dll_folder and an [leds] section."


class ProfileEditor(QDialog):
    """Saving over a file whose text was not loaded first makes a backup of it."""

    def __init__(self, controller: BenchController, parent: QWidget) -> None:
        super().__init__(parent)
        self._controller, self._loaded_text = controller, ""
        self._profile: Profile | None = None
        tip = f"A real bench loads {get_default_profile_path()}; pass any other as --profile"
        self.file = PathField(tip, "Profiles (*.toml)", get_default_profile_path())
        self.text, self.status_label = QPlainTextEdit(), Label()
        self.text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.load_button = Button("Load file", self._load_file, "Replace the text with the file's")
        self.apply_button = Button("Apply", self._apply_profile, "Reopen the devices; save nothing")
        self.save_button = Button("Save and apply", self._save_file, "Reopens the devices")
        buttons = create_row(self.load_button, None, self.apply_button, self.save_button)
        buttons.addWidget(Button("Close", self.close))
        header, hint = create_form({"File": self.file}), Label(OPTIONAL_KEYS, theme.DIM)
        self.setLayout(create_column(header, self.text, hint, self.status_label, buttons, margin=8))
        for button in self.findChildren(Button):
            button.setAutoDefault(False)
        self.setWindowTitle("Profile")
        self.resize(620, 480)
        self.text.textChanged.connect(self._validate_text)
        controller.changed.connect(self._update_buttons)

    def edit_profile(self, profile: Profile | None = None) -> None:
        """Show `profile`, by default the one in use; as its file's text if that is equivalent."""
        options, self._loaded_text = self._controller.options, ""
        profile = profile or options.profile
        self.file.edit.setText(str(path := options.profile_file or get_default_profile_path()))
        with suppress(InputError):
            if Profile.read(path) == profile:
                self._loaded_text = _read_text(path)
        self.text.setPlainText(self._loaded_text or profile.to_toml())
        self.show()
        self.raise_()

    def _get_path(self) -> Path:
        if not (path := self.file.get_path()):
            raise InputError("Name a file for the profile.")
        return path

    def _load_file(self) -> None:
        try:
            self._loaded_text = _read_text(self._get_path())
            self.text.setPlainText(self._loaded_text)
        except (InputError, OSError) as error:
            self.status_label.set_message(format_error(error), theme.BAD)

    def _validate_text(self) -> None:
        try:
            self._profile = profile = Profile.from_toml(self.text.toPlainText())
            is_simulated = "camera" in self._controller.options.simulated
            shape_px = profile.camera.shape_px if is_simulated else self._controller.sensor_shape_px
            profile.require_sensor_coverage(shape_px)
            self.status_label.set_message("This profile is valid.", theme.GOOD)
        except InputError as error:
            self._profile = None
            self.status_label.set_message(str(error), theme.BAD)
        self._update_buttons()

    def _apply_profile(self, path: Path | None = None) -> None:
        if profile := self._profile:
            options = self._controller.options
            options = replace(options, profile=profile, profile_file=path or options.profile_file)
            self._controller.reconnect_devices(options)
            self.status_label.set_message("Applied until labapp is closed.", theme.GOOD)

    def _save_file(self) -> None:
        try:
            path, text, message = self._get_path(), self.text.toPlainText(), "Saved and applied."
            output, colour = OutputFile(path, overwrite=True), theme.GOOD
            # U+FFFD stands for bytes that are not UTF-8, which only a backup preserves.
            is_lossy = "\ufffd" in self._loaded_text
            if path.exists() and (_read_text(path) != self._loaded_text or is_lossy):
                backup_path = make_unique_path(f"{path.stem}-before", path.suffix, path.parent)
                with OutputFile(backup_path, inputs=[path]).write() as temporary_path:
                    shutil.copyfile(path, temporary_path)
                message, colour = f"{message} The previous file is {backup_path}.", theme.CAUTION
            with output.write() as temporary_path:
                temporary_path.write_text(text, encoding="utf-8")
        except (LabError, OSError) as error:
            self.status_label.set_message(format_error(error), theme.BAD)
            return
        self._loaded_text = text
        self._apply_profile(path)
        self.status_label.set_message(message, colour)

    def _update_buttons(self) -> None:
        reason = self._controller.busy_reason if self._profile else "The profile is not valid."
        for button in (self.apply_button, self.save_button):
            button.set_disabled_reason(reason)


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is too large to be a profile. Name another file.")
    return path.read_text(encoding="utf-8-sig", errors="replace")
