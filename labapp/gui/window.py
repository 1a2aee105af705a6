"""The main window. A tab is created, and its libraries are imported, on first use."""

import logging
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from PyQt6.QtCore import QByteArray, QSize, pyqtSignal
from PyQt6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PyQt6.QtWidgets import QMainWindow, QTabWidget, QWidget

from labapp.gui import theme
from labapp.gui.banner import Banner, WarningHandler, format_error
from labapp.gui.bench_controller import BenchController
from labapp.gui.layouts import create_column
from labapp.gui.menus import MenuEntry, create_menu_bar
from labapp.gui.paths import get_log_path
from labapp.gui.profile_editor import ProfileEditor
from labapp.gui.saved_settings import load_setting, save_setting
from labapp.gui.tabs.acquire import AcquireTab
from labapp.gui.widgets import KeyedComboBox, open_externally

if TYPE_CHECKING:
    from labapp.gui.tabs import align, calibrate, datasets, fpm, stacks, train

logger = logging.getLogger(__name__)
INITIAL_SIZE = QSize(1340, 690)
TAB_TITLES = {
    title.lower(): title
    for title in ("Acquire", "Align", "Calibrate", "FPM", "Datasets", "Train", "Stacks")
}


class Window(QMainWindow):
    """Each key of `TAB_TITLES` is also the attribute that holds the tab."""

    _warning_logged = pyqtSignal(str)

    def __init__(self, controller: BenchController) -> None:
        super().__init__()
        self.controller, self.tabs = controller, QTabWidget()
        self.error_banner = Banner(theme.BAD_BACKGROUND, theme.BAD, max_count=1)
        self.warning_banner = Banner(theme.CAUTION_BACKGROUND, theme.CAUTION, max_count=4)
        self._warning_logged.connect(self.warning_banner.add_message)
        self._warning_handler = WarningHandler(self._warning_logged.emit)
        self.acquire, self._worker = AcquireTab(controller), controller.create_worker("report")
        self._opener = controller.create_worker("opener")
        self._pending_path: Path | None = None
        for title in TAB_TITLES.values():
            self.tabs.addTab(QWidget(), title)
        self.compute_device = self._create_compute_device_box()
        self.setCentralWidget(centre := QWidget())
        centre.setLayout(create_column(self.error_banner, self.warning_banner, self.tabs))
        self.setMenuBar(create_menu_bar(self._list_menus()))
        self.setAcceptDrops(True)
        if not self.restoreGeometry(load_setting("window/geometry", QByteArray())):
            screen = self.screen()
            self.resize(INITIAL_SIZE.boundedTo(screen.availableSize()) if screen else INITIAL_SIZE)
        self.tabs.setCurrentIndex(load_setting("window/tab", 0))
        self.tabs.currentChanged.connect(self._load_current_tab)
        controller.failed.connect(self.show_error)
        controller.changed.connect(self._show_bench_state)
        controller.open_requested.connect(self.open_path)
        controller.recording_started.connect(self._queue_file)
        controller.recording_finished.connect(self._submit_report)
        self._load_current_tab()
        self._show_bench_state()

    @cached_property
    def align(self) -> "align.AlignTab":
        from labapp.gui.tabs.align import AlignTab

        return AlignTab(self.controller, self.acquire.form, self.editor.edit_profile)

    @cached_property
    def calibrate(self) -> "calibrate.CalibrateTab":
        from labapp.gui.tabs.calibrate import CalibrateTab

        return CalibrateTab(self.controller)

    @cached_property
    def fpm(self) -> "fpm.FpmTab":
        from labapp.gui.tabs.fpm import FpmTab

        return FpmTab(self.controller)

    @cached_property
    def datasets(self) -> "datasets.DatasetsTab":
        from labapp.gui.tabs.datasets import DatasetsTab

        return DatasetsTab(self.controller)

    @cached_property
    def train(self) -> "train.TrainTab":
        from labapp.gui.tabs.train import TrainTab

        return TrainTab(self.controller, self.acquire.form, self._use_weights)

    @cached_property
    def stacks(self) -> "stacks.StacksTab":
        from labapp.gui.tabs.stacks import StacksTab

        return StacksTab(self.controller)

    @cached_property
    def editor(self) -> ProfileEditor:
        return ProfileEditor(self.controller, self)

    def select_tab(self, name: str) -> None:
        """Switch to the tab `name`, a key of `TAB_TITLES`."""
        self.tabs.setCurrentIndex(list(TAB_TITLES).index(name))

    def open_path(self, path: Path) -> None:
        """Show labapp's own files in the Datasets tab, and any other in the Stacks tab."""

        def inspect_path() -> bool:
            from labapp.gui.file_preview import is_foreign_stack

            return is_foreign_stack(path)

        def show_path(is_foreign: bool) -> None:
            if is_foreign:
                self.select_tab("stacks")
                self.stacks.open_stack(path)
            else:
                self._queue_file(path)
                self.select_tab("datasets")

        self._opener.submit_job(inspect_path, show_path, self.controller.failed.emit)

    def show_error(self, error: BaseException) -> None:
        """Log `error` with its traceback, and show its message."""
        logger.error("%s", error, exc_info=error)
        self.warning_banner.remove_message(str(error))
        self.error_banner.add_message(format_error(error))

    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and _get_dragged_file(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent | None) -> None:
        if event and (path := _get_dragged_file(event)):
            self.open_path(path)

    def closeEvent(self, event: QCloseEvent | None) -> None:
        """A run stops after its current frame, and can be resumed later."""
        save_setting("window/geometry", self.saveGeometry())
        save_setting("window/tab", self.tabs.currentIndex())
        self.hide()
        self.controller.close()
        self._warning_handler.close()
        super().closeEvent(event)

    def _list_menus(self) -> dict[str, list[MenuEntry]]:
        job = self.acquire.job
        return {
            "&File": [
                ("&Open…", "Ctrl+O", self._browse_datasets),
                ("Open &directory…", "Ctrl+Shift+O", self._browse_directories),
                ("Edit &profile…", "Ctrl+P", lambda: self.editor.edit_profile()),
                ("&Quit", "Ctrl+Q", self.close),
            ],
            "&Bench": [
                ("&Acquire dataset", "F5", job.start_button),
                ("&Pause or resume", "F6", job.pause_button),
                ("&Cancel", "Shift+F5", job.cancel_button),
                ("Re&sume acquisition", "Ctrl+F5", job.resume_button),
                ("&Reconnect", "Ctrl+R", self.acquire.devices.reconnect_button),
            ],
            "&View": [
                (title, f"Ctrl+{number}", partial(self.select_tab, name))
                for number, (name, title) in enumerate(TAB_TITLES.items(), 1)
            ],
            "&Help": [("Show &log", "Ctrl+L", lambda: open_externally(get_log_path()))],
        }

    def _create_compute_device_box(self) -> KeyedComboBox:
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        device = self.controller.options.device or ""
        titles = {name: f"Compute device: {name or 'auto'}" for name in ("", "cpu", *gpus, device)}
        box = KeyedComboBox(titles, "For reconstruction, calibration and training")
        box.select_key(device)
        box.activated.connect(lambda: self.controller.set_compute_device(box.currentData() or None))
        if gpus:
            self.tabs.setCornerWidget(box)
        return box

    def _load_current_tab(self) -> None:
        page, name = self.tabs.currentWidget(), list(TAB_TITLES)[self.tabs.currentIndex()]
        if page and not page.layout():
            page.setLayout(create_column(getattr(self, name)))
        if name == "datasets" and self._pending_path:
            self.datasets.open_file(self._pending_path)
            self._pending_path = None

    def _queue_file(self, path: Path) -> None:
        """Open `path` in the Datasets tab as soon as that is the current tab."""
        self._pending_path = path
        self._load_current_tab()

    def _browse_datasets(self) -> None:
        self.select_tab("datasets")
        self.datasets.open_button.click()

    def _browse_directories(self) -> None:
        self.select_tab("stacks")
        self.stacks.directory_button.click()

    def _submit_report(self, dataset_path: Path) -> None:
        def create_report() -> None:
            from labapp.export.report import write_report  # Matplotlib would block the GUI thread.

            write_report(dataset_path)

        self._worker.submit_job(create_report, on_error=self.show_error)

    def _use_weights(self, path: str) -> None:
        self.acquire.views.select_weights_file(path)
        self.select_tab("acquire")

    def _show_bench_state(self) -> None:
        options = self.controller.options
        name = options.profile.name.replace("[*]", "[*][*]")  # Escapes Qt's placeholder.
        self.setWindowTitle(f"labapp: {name}{' (simulated)' * bool(options.simulated)}")
        if self.controller.busy_reason:  # A new job makes the last error obsolete.
            self.error_banner.hide()


def _get_dragged_file(event: QDropEvent) -> Path | None:
    urls = data.urls() if (data := event.mimeData()) else []
    return next((Path(url.toLocalFile()) for url in urls if url.isLocalFile()), None)
