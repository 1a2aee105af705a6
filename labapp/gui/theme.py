"""A dark theme, for a darkened laboratory."""

import pyqtgraph as pg
from PyQt6.QtGui import QColor, QPalette
from PyQt6.QtWidgets import QApplication

BACKGROUND, PANEL, FIELD = "#14161a", "#1d2026", "#0d0f12"
TEXT, DIM = "#d5d8de", "#8b919c"
ACCENT, GOOD, CAUTION, BAD = "#2f6fd0", "#62c07a", "#e0a840", "#f0645a"
CAUTION_BACKGROUND, BAD_BACKGROUND = "#382c14", "#3a1d1c"

_STYLE = f"""
QTabWidget::pane {{ background: {BACKGROUND}; border: none; border-top: 1px solid #2c3038; }}
QTabBar::tab {{ background: {BACKGROUND}; color: {DIM}; padding: 5px 16px; }}
QTabBar::tab:selected {{ color: {TEXT}; border-bottom: 2px solid {ACCENT}; }}
QPushButton:checked {{ background: {ACCENT}; color: white; }}
QGroupBox {{ border: 1px solid #2c3038; border-radius: 4px; margin-top: 1.1em; }}
QGroupBox::title {{ subcontrol-origin: margin; left: 8px; color: {DIM}; }}
MainButton {{ background: {ACCENT}; color: white; font-weight: bold; font-size: 12pt;
    border-radius: 4px; padding: 9px; }}
MainButton:hover {{ background: #4283e6; }}
MainButton:disabled {{ background: #262b34; color: {DIM}; }}
QCheckBox::indicator:unchecked {{ border: 1px solid {DIM}; border-radius: 2px; }}
QToolTip {{ background: {PANEL}; color: {TEXT}; border: 1px solid {DIM}; }}
"""


def apply_theme(app: QApplication) -> None:
    """Set the palette and style sheet of `app`, and the defaults of pyqtgraph."""
    role = QPalette.ColorRole
    palette = QPalette(QColor("#2a2e36"), QColor(BACKGROUND))
    colours = {
        role.Base: FIELD,
        role.AlternateBase: PANEL,
        role.Highlight: ACCENT,
        role.PlaceholderText: DIM,
    }
    for colour_role, colour in colours.items():
        palette.setColor(colour_role, QColor(colour))
    for colour_role in (role.Text, role.WindowText, role.ButtonText):
        palette.setColor(colour_role, QColor(TEXT))
        palette.setColor(QPalette.ColorGroup.Disabled, colour_role, QColor("#666c77"))
    app.setStyle("Fusion")
    app.setPalette(palette)
    app.setStyleSheet(_STYLE)
    pg.setConfigOptions(background=BACKGROUND, foreground=DIM, imageAxisOrder="row-major")
