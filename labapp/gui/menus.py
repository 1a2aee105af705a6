"""A menu bar from a table of entries."""

from collections.abc import Callable

from PyQt6.QtGui import QAction, QKeySequence
from PyQt6.QtWidgets import QMenu, QMenuBar

from labapp.gui.widgets import Button

MenuEntry = tuple[str, str, Button | Callable[[], object]]
"""Title, shortcut and target. An entry whose target is a button is disabled with it."""


def create_menu_bar(menus: dict[str, list[MenuEntry]]) -> QMenuBar:
    """Return a bar of `menus`, keyed by their titles."""
    menu_bar = QMenuBar()
    for menu_title, entries in menus.items():
        menu_bar.addMenu(menu := QMenu(menu_title, menu_bar))
        menu.setToolTipsVisible(True)
        for title, shortcut, target in entries:
            menu.addAction(action := QAction(title, menu))
            action.setShortcut(QKeySequence(shortcut))
            if isinstance(target, Button):
                target.bind_action(action)
            else:
                action.triggered.connect(lambda _, callback=target: callback())
    return menu_bar
