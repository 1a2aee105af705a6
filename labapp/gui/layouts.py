"""Declarative construction of layouts."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from PyQt6 import QtWidgets
from PyQt6.QtWidgets import QBoxLayout, QFormLayout, QGroupBox, QLayout, QSizePolicy, QWidget

SIDEBAR_PX = 340

FormRows = Mapping[str, QWidget | QLayout]
Item = QWidget | QLayout | None
"""None is a spacer that stretches."""


def create_row(*items: Item, stretch: Sequence[int] = (), margin: int = 0) -> QBoxLayout:
    """Return a horizontal layout. `stretch` has the first items' factors; `margin` is in px."""
    layout = QBoxLayout(QBoxLayout.Direction.LeftToRight)
    layout.setContentsMargins(margin, margin, margin, margin)
    for item, factor in zip_longest(items, stretch):
        if item is None:
            layout.addStretch()
        elif isinstance(item, QLayout):
            layout.addLayout(item, factor or 0)
        else:
            layout.addWidget(item, factor or 0)
    return layout


def create_column(*items: Item, stretch: Sequence[int] = (), margin: int = 0) -> QBoxLayout:
    """Like `create_row`, but vertical."""
    layout = create_row(*items, stretch=stretch, margin=margin)
    layout.setDirection(QBoxLayout.Direction.TopToBottom)
    return layout


def create_form(rows: FormRows) -> QFormLayout:
    """Return a form of `rows`, keyed by their labels."""
    layout = QFormLayout()
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for title, field in rows.items():
        layout.addRow(title, field)
    return layout


def create_group(title: str, *items: Item) -> QGroupBox:
    """Return a titled box around a column of `items`."""
    group = QGroupBox(title)
    group.setLayout(create_column(*items, margin=8))
    return group


def create_page(settings: QLayout, actions: Sequence[Item], main: QLayout) -> QBoxLayout:
    """Return a tab's layout: a sidebar of scrolling `settings` and fixed `actions`, and `main`."""
    content, scroll_area, sidebar = QWidget(), QtWidgets.QScrollArea(), QWidget()
    content.setLayout(settings)
    content.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    scroll_area.setWidget(content)
    scroll_area.setWidgetResizable(True)
    scroll_area.setFrameShape(QtWidgets.QFrame.Shape.NoFrame)
    sidebar.setLayout(create_column(scroll_area, *actions))
    sidebar.setFixedWidth(SIDEBAR_PX)
    return create_row(sidebar, main, margin=6)
