import pytest

from labapp import InputError, Profile

TEXT = '# Tisch für Laser\nname = "größe"\n\n[optics]\nwavelength_nm = 640.5\n'


def read_profile(tmp_path, content):
    (path := tmp_path / "Prüfstand.toml").write_bytes(content)
    return Profile.read(path)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("optics", "Optics").replace("wavelength", "WaveLength").encode(),
        TEXT.replace("\n", "  \n\n").encode(),
    ],
)
def test_profile_ignores_encoding_mark_case_and_blank_lines(tmp_path, content):
    assert read_profile(tmp_path, content) == Profile(name="größe", optics={"wavelength_nm": 640.5})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        (TEXT.encode("cp1252"), "save it as UTF-8"),
        (TEXT.replace("640.5", "640,5").encode(), "line 5"),
        (TEXT.replace("640.5", "0.6405").encode(), "optics.wavelength_nm = 0.6405"),
        (TEXT.replace("length", "lenght").encode(), "did you mean 'wavelength_nm'"),
        (TEXT.encode() + b"Wavelength_nm = 500", "twice"),
        (b"#" * 2_000_000, "too large"),
        (TEXT.replace("= 640", "=\u00a0640").encode(), r"=\\xa0640"),
    ],
    ids=range(8),
)
def test_invalid_profile_is_rejected_with_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_profile(tmp_path, content)


@pytest.mark.parametrize(
    "directory", [r"C:\Program Files\Thorlabs", r"C:\temp\new", "C:\\", r"C:\Users"]
)
def test_profile_with_backslash_path_names_single_quotes(directory):
    with pytest.raises(InputError, match="in single quotes"):
        Profile.from_toml(f'[camera]\ndll_folder = "{directory}"\n')
    assert Profile.from_toml(f"camera.dll_folder = '{directory}'").camera.dll_folder == directory


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("slm.object_px = 400", "less than twice slm.object_px"),
        ("slm = {object_px = 256, stop_centre_px = [100, 960]}", "over the edge"),
        ("camera.axis_px = [40, 960]", r"holds 80 pixels.*correct camera\.axis_px"),
        ("optics.fourier_focal_mm = 1000", r"covers 2267 .*fourier_focal_mm of at most 529 "),
    ],
)
def test_profile_rejects_aperture_that_cannot_work(text, cause):
    with pytest.raises(InputError, match=cause):
        Profile.from_toml(text)


def test_profile_constructor_rejects_small_sensor_only():
    with pytest.raises(InputError, match="sensor holds 100 pixels"):
        Profile(camera={"shape_px": (100, 640)})
    assert Profile(camera={"axis_px": (1500, 2000)})  # A real sensor may be that large.
    assert Profile(optics={"fourier_focal_mm": 1000}, slm={"object_px": 512}).max_frame_px == 1200
