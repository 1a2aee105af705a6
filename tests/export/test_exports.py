import csv
import json
import tracemalloc
from datetime import datetime

import h5py
import numpy as np
import PIL.Image
import pytest
import scipy.io
import tifffile
from matplotlib.figure import Figure

import labapp
from labapp.export import EXPORT_KINDS, export
from labapp.export.png import draw_panel
from labapp.export.source import open_source
from labapp.importers.acquired import read_fpm_dataset
from labapp.importers.containers import list_contents
from labapp.importers.reader import read_stack
from labapp.storage.labelled_frames import open_labelled_frames
from labapp.storage.layout import create_text_array
from models.common.progress import ignore_progress
from models.lpr.fpm.frames import compute_intensities
from tests.export.checksums import update_checksums


def read_array(path, name):
    with h5py.File(path) as file:
        return file[name][:]


@pytest.fixture
def zero_size_limits(monkeypatch):
    monkeypatch.setattr("labapp.export.mat.MAX_VERSION_5_BYTES", 0)
    monkeypatch.setattr("labapp.export.tiff.MAX_PLAIN_BYTES", 0)


@pytest.mark.parametrize(
    ("name", "channels", "pixel_um"),
    [
        ("defocus", ["frames"], 5.86),
        ("fpm", ["frames"], 2.93),
        ("result", ["phase", "amplitude"], 8),
    ],
)
def test_tiff_keeps_values_and_scale(files, tmp_path, name, channels, pixel_um):
    export(files[name], tmp_path / "out.TIFF")
    expected = np.stack(
        [read_array(files[name], channel) for channel in channels], axis=1
    ).squeeze()
    with tifffile.TiffFile(tmp_path / "out.TIFF") as file:
        assert np.array_equal(file.asarray(), expected)
        assert file.pages.first.resolution == pytest.approx((1 / pixel_um,) * 2)
        assert file.imagej_metadata["unit"] == "micron"
        assert f"{name}.h5, simulated" in file.imagej_metadata["Info"]


def test_tiff_above_size_limit_keeps_all_frames(files, tmp_path, zero_size_limits):
    export(files["defocus"], tmp_path / "out.tif")
    assert np.array_equal(
        tifffile.imread(tmp_path / "out.tif"), read_array(files["defocus"], "frames")
    )


@pytest.mark.parametrize("load", [np.load, scipy.io.loadmat])
def test_arrays_hold_only_finished_frames(interrupted, tmp_path, load):
    summary = export(interrupted, tmp_path / "out", "npz" if load is np.load else "mat")
    arrays = dict(load(str(tmp_path / "out")))
    assert (summary["frames"], arrays["index"].ravel().tolist()) == (2, [0, 2])
    for name in "frames", "patterns", "object_phase":
        assert np.array_equal(arrays[name], read_array(interrupted, name)[[0, 2]])
    assert arrays["simulated"].item()
    assert json.loads(arrays["metadata"].item())["plan"]["count"] == 3


@pytest.mark.parametrize("name", ["cdp", "result"])
def test_mat_version_7_3_matches_npz(files, tmp_path, zero_size_limits, name):
    export(files[name], tmp_path / "out.mat")
    export(files[name], tmp_path / "out.npz")
    assert scipy.io.matlab.matfile_version(tmp_path / "out.mat") == (2, 0)
    contents = list_contents(tmp_path / "out.mat")
    for key, array in dict(np.load(tmp_path / "out.npz")).items():
        values = contents[key].read_array()
        if array.dtype.kind == "U":
            assert ["".join(map(chr, row)).rstrip() for row in values] == array.ravel().tolist()
        else:
            np.testing.assert_array_equal(values.squeeze(), array.squeeze())


@pytest.mark.parametrize("kind", ["npz", "mat", "large mat", "ptylab"])
def test_fpm_export_round_trips(files, tmp_path, request, kind):
    if kind == "large mat":
        request.getfixturevalue("zero_size_limits")
    out = tmp_path / f"out{EXPORT_KINDS[kind.split()[-1]][1]}"
    export(files["fpm"], out)
    with labapp.Dataset(files["fpm"]) as dataset:
        before, after = read_fpm_dataset(dataset), read_stack(out)
    assert np.allclose(compute_intensities(after), compute_intensities(before))
    for name in "led_na", "wavelength_m", "na", "pixel_m", "led_distance_m":
        assert getattr(after.geometry, name) == pytest.approx(getattr(before.geometry, name))


def test_sisprnet_export_round_trips(interrupted, tmp_path):
    export(interrupted, tmp_path / "out.h5")
    with open_labelled_frames(tmp_path / "out.h5") as frames:
        assert len(frames.indices) == 2
        actual = frames.read_measurement([1])
    assert np.array_equal(actual.frames[0, 0], read_array(interrupted, "frames")[2, 16:144, 16:144])
    assert np.allclose(actual.truth[0], read_array(interrupted, "object_phase")[2], atol=1e-5)


def test_csv_keeps_names_as_text(copy, tmp_path):
    with h5py.File(copy, "r+") as file:
        del file["record/source"]
        file["record/source"] = create_text_array([b"=1+1.png", 'é, "b".png'.encode(), b"-3.png"])
        file["record/flags"][:] = 0, 3, 0
    update_checksums(copy)
    export(copy, tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["source"] for row in rows] == ["'=1+1.png", 'é, "b".png', "'-3.png"]
    assert (rows[1]["flags"], rows[1]["simulated"]) == ("retaken saturated", "True")
    exposed_at = datetime.fromisoformat(rows[2]["exposed_at"]).timestamp()
    assert exposed_at == pytest.approx(read_array(copy, "record/exposed_at")[2], abs=0.002)


def test_png_has_title_and_correct_scale_bar(files, tmp_path):
    export(files["result"], tmp_path / "out.png")
    with PIL.Image.open(tmp_path / "out.png") as image:
        assert image.info["Title"] == "result.h5, simulated"
    axes = Figure().add_subplot()
    with open_source(files["result"], ignore_progress) as source:
        draw_panel(axes, source, "phase", 0)
    [bar] = axes.artists
    assert bar.txt_label.get_text() == "200 µm"
    assert bar.size_bar.get_children()[0].get_width() == 200 / 8
    assert axes.images[0].colorbar


@pytest.mark.parametrize("suffix", [".tif", ".npz", ".mat"])
def test_export_streams_frames(tmp_path, zero_size_limits, suffix):
    with h5py.File(tmp_path / "long.h5", "w") as file:
        file.attrs.update(format="labapp result", format_version=1)
        for name in "phase", "amplitude":
            file.create_dataset(name, (100, 128, 128), "f4")
    tracemalloc.start()
    size = export(tmp_path / "long.h5", tmp_path / f"out{suffix}")["size_bytes"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 8


def test_export_preserves_existing_files(copy, tmp_path):
    def cancel_job(*_):
        raise KeyboardInterrupt

    (out := tmp_path / "out.npz").write_text("existing")
    with pytest.raises(labapp.InputError, match="exists already"):
        export(copy, out)
    with pytest.raises(KeyboardInterrupt):
        export(copy, out, overwrite=True, on_progress=cancel_job)
    with pytest.raises(labapp.InputError, match="also the input"):
        export(copy, copy, overwrite=True)
    assert out.read_text() == "existing"
    assert set(tmp_path.iterdir()) == {copy, out}


@pytest.mark.parametrize(
    ("name", "out", "kind", "cause"),
    [
        ("defocus", "out.hdf5", None, "mode fpm"),
        ("result", "out.h5", None, "mode defocus"),
        ("defocus", "out.xlsx", None, "or pass `kind`"),
        ("defocus", "out", "source", "the kinds are"),
    ],
)
def test_export_rejects_unsuitable_kind(files, tmp_path, name, out, kind, cause):
    with pytest.raises(labapp.InputError, match=cause):
        export(files[name], tmp_path / out, kind)
    assert not any(tmp_path.iterdir())


def test_export_rejects_truncated_foreign_and_oversized_files(copy, tmp_path):
    copy.write_bytes(copy.read_bytes()[:50_000])
    h5py.File(tmp_path / "foreign.h5", "w").close()
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.attrs.update(format="labapp result", format_version=1)
        for name in "phase", "amplitude":
            file.create_dataset(name, (1, 10**7, 10**7), "f4")
    causes = {"copy": "cut short", "foreign": "not a labapp dataset", "huge": "10000000"}
    for name, cause in causes.items():
        with pytest.raises(labapp.InputError, match=cause):
            export(tmp_path / f"{name}.h5", tmp_path / "out.png")
