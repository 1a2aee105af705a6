import importlib

import pytest

from labapp import Plan, Profile
from labapp.errors import InputError
from models.common.settings import Settings


def list_subclasses(base):
    return [cls for child in base.__subclasses__() for cls in (child, *list_subclasses(child))]


def test_settings_constructors_raise_input_error():
    importlib.import_module("labapp.training")
    classes = list_subclasses(Settings)
    assert len(classes) > 15
    for cls in classes:
        with pytest.raises(InputError, match=f"^{cls.__name__}: "):
            cls(unknown_key=1)


@pytest.mark.parametrize("create", [Plan, Plan().updated], ids=["constructor", "updated"])
def test_plan_error_names_key_and_value(create):
    with pytest.raises(InputError, match=r"^Plan: count = 0: "):
        create(count=0)


def test_settings_error_names_nested_key():
    with pytest.raises(InputError, match=r"^Profile: slm\.settle_s = -1: "):
        Profile(slm={"settle_s": -1})
