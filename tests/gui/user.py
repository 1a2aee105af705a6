"""Operates the window through mouse and keyboard events only."""

from PyQt6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PyQt6.QtGui import QDragEnterEvent, QDropEvent, QKeySequence
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QApplication, QCheckBox, QLineEdit

from labapp.gui.window import TAB_TITLES

TIMEOUT_MS = 120_000
LEFT_BUTTON = Qt.MouseButton.LeftButton


class User:
    def __init__(self, qtbot, window):
        self._qtbot, self.window = qtbot, window
        window.show()
        self.activate_window()
        self.wait_until_idle()

    def activate_window(self):
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)

    def wait_until(self, condition):
        """Fail at once if an unexpected error appears."""
        banner = self.window.error_banner
        was_visible = banner.isVisible()
        self._qtbot.waitUntil(
            lambda: bool(condition()) or (banner.isVisible() and not was_visible),
            timeout=TIMEOUT_MS,
        )
        assert condition(), banner.label.text()

    def wait_until_idle(self):
        self.wait_until(lambda: not self.window.controller.busy_reason)

    def wait_for_text(self, label, expected_text):
        self.wait_until(lambda: expected_text in label.text())
        return label.text()

    def wait_for_error(self):
        self.wait_until(self.window.error_banner.isVisible)
        return self.window.error_banner.label.text()

    def select_tab(self, name):
        bar = self.window.tabs.tabBar()
        QTest.mouseClick(bar, LEFT_BUTTON, pos=bar.tabRect(list(TAB_TITLES).index(name)).center())
        QApplication.processEvents()
        return getattr(self.window, name)

    def click_button(self, button):
        self.wait_until(lambda: button.isEnabled() and button.isVisible())
        x = 6 if isinstance(button, QCheckBox) else button.width() // 2
        QTest.mouseClick(button, LEFT_BUTTON, pos=QPoint(x, button.height() // 2))

    def enter_text(self, field, text):
        edit = field.findChild(QLineEdit) or field
        assert edit.isEnabled() and edit.isVisible()
        edit.selectAll()
        QTest.keyClicks(edit, str(text))
        QTest.keyClick(edit, Qt.Key.Key_Return)

    def select_option(self, box, key):
        steps = box.findData(key) - box.currentIndex()
        for _ in range(abs(steps)):
            QTest.keyClick(box, Qt.Key.Key_Down if steps > 0 else Qt.Key.Key_Up)
        assert box.currentData() == key

    def press_keys(self, *keys):
        for key in keys:
            QTest.keySequence(self.window, QKeySequence(key))
        QApplication.processEvents()

    def drop_file(self, path):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(path))])
        arguments = Qt.DropAction.CopyAction, data, LEFT_BUTTON, Qt.KeyboardModifier.NoModifier
        for event in (
            QDragEnterEvent(QPoint(9, 9), *arguments),
            QDropEvent(QPointF(9, 9), *arguments),
        ):
            QApplication.sendEvent(self.window, event)

    def start_run(self, count, path):
        tab = self.select_tab("acquire")
        self.enter_text(tab.form.count, count)
        self.enter_text(tab.form.output_field, path)
        self.click_button(tab.job.start_button)
        return tab

    def acquire_dataset(self, count, path):
        tab = self.start_run(count, path)
        self.wait_for_text(tab.job.status_label, f"frames are in {path}")
        return tab


def read_psnr_db(user, views):
    """Return the PSNR in the error view's caption."""
    return float(user.wait_for_text(views.error.caption, "PSNR").split()[1])
