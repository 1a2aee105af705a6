"""Everything in released_names.toml still exists."""

import inspect
import shutil
import tomllib
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import BaseModel
from typer.main import get_command

import labapp
from labapp.cli import app

FORMATS = Path(__file__).parents[1] / "formats"
RELEASED = tomllib.loads(Path(__file__).with_name("released_names.toml").read_text("utf-8"))


def parametrise_section(section):
    rows = RELEASED[section]
    cases = [(subject, set(names.split())) for subject, names in rows.items()]
    return pytest.mark.parametrize(("subject", "expected"), cases, ids=list(rows))


def list_fields(model, prefix=""):
    for name, field in model.model_fields.items():
        yield prefix + name
        for cls in (field.annotation, *get_args(field.annotation)):
            if inspect.isclass(cls) and issubclass(cls, BaseModel):
                yield from list_fields(cls, f"{prefix}{name}.")


def list_json_keys(value, prefix=""):
    for item in value if isinstance(value, list) else [value]:
        for key, child in item.items() if isinstance(item, dict) else ():
            yield prefix + key
            yield from list_json_keys(child, f"{prefix}{key}.")


@parametrise_section("options")
def test_command_keeps_released_options(subject, expected):
    command = get_command(app).commands[subject] if subject else get_command(app)
    assert not expected - {option for parameter in command.params for option in parameter.opts}


@parametrise_section("fields")
def test_settings_keep_released_keys(subject, expected):
    assert not expected - set(list_fields(attrgetter(subject)(labapp)))


@parametrise_section("names")
def test_api_keeps_released_names(subject, expected):
    value = resolve_name(subject)
    annotated = [
        name for cls in getattr(value, "__mro__", ()) for name in inspect.get_annotations(cls)
    ]
    assert not expected - {*dir(value), *annotated}


@parametrise_section("parameters")
def test_api_keeps_released_parameters_in_order(subject, expected):
    parameters = [
        name for name in inspect.signature(resolve_name(subject)).parameters if name in expected
    ]
    assert parameters == RELEASED["parameters"][subject].split()


@parametrise_section("json_keys")
def test_summary_keeps_released_keys(labapp, monkeypatch, subject, expected):
    for kind in ("dataset", "calibration", "result"):
        shutil.copyfile(FORMATS / f"{kind}-1.h5", f"{kind}.h5")
    rng = np.random.default_rng(0)
    masks = np.exp(2j * np.pi * rng.random((4, 32, 32)))
    spectra = np.fft.fft2(masks * rng.random((32, 32)), norm="ortho")
    np.savez("cdp.npz", masks=masks, frames=abs(np.fft.fftshift(spectra, (1, 2))) ** 2)
    Image.linear_gradient("L").save("image.png")
    monkeypatch.setattr("labapp.diagnostics.self_test.FRAME_COUNT", 2)
    monkeypatch.setattr("labapp.denoiser_training.find_photographs", lambda _: [Path("image.png")])
    monkeypatch.setattr("labapp.denoiser_training.train_ffdnet", lambda *_: torch.nn.Linear(9, 9))
    result = labapp(*subject.split(), "--json")
    missing = expected - set(list_json_keys(result.summary))
    assert not missing, result.err
