import pytest
from numpy.testing import assert_allclose

from labapp.importers.led_table import read_led_table
from models.common.errors import InputError
from tests.importers.samples import LED_NA, TABLE

HEADER, *ROWS = TABLE.splitlines()
TABLE_VARIANTS = {
    "plain": TABLE.encode(),
    "Excel UTF-8": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel in German": TABLE.replace(",", ";").replace(".", ",").encode(),
    "Excel Unicode text": TABLE.replace(",", "\t").encode("utf-16"),
    "classic Mac": TABLE.replace("\n", "\r").encode(),
    "title and empty rows": f"Größe 4 mm,,\n,,\n{TABLE},,\n".encode("cp1252"),
    "other headings": TABLE.replace(HEADER, '"Frame","NA y","NA (x)"').encode(),
    "sorted otherwise": "\n".join([HEADER, *reversed(ROWS)]).encode(),
}


def read_table(directory, content, distance_mm=None):
    (directory / "leds.csv").write_bytes(content)
    return read_led_table(directory / "leds.csv", distance_mm)


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_led_table_reads_csv_dialects(tmp_path, variant):
    assert_allclose(read_table(tmp_path, TABLE_VARIANTS[variant]).na, LED_NA, atol=1e-9)


def test_led_table_converts_positions_to_na(tmp_path):
    leds = read_table(tmp_path, b"x_mm,y_mm,exposure\n0,0,1\n30,0,8\n", distance_mm=40)
    assert_allclose(leds.na, [[0, 0], [0, 0.6]])
    assert (leds.distance_m, leds.exposure.tolist()) == (0.04, [1, 8])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an LED table"),
        (b"0.1,0.2\n0.2,0.1\n", "headings na_row and na_col"),
        (b"na_row,na_col\n", "lists no LEDs"),
        (b"na_row,na_col\n0,0\n0.1,n/a\n", "line 3: na_col is 'n/a'"),
        (b"na_row,na_col\n0,1,0,2\n", "Decimal commas need semicolons"),
        (b"frame,na_row,na_col\n1,0,0\n3,0,0\n", "frame 2 is missing"),
        (b"frame,na_row,na_col\n1,0,0\n1,0,0\n", "frame 1 is listed twice"),
        (b"row_mm,col_mm\n0,4\n", "`led_distance_mm`"),
    ],
)
def test_led_table_rejects_invalid_content(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(tmp_path, content)


@pytest.mark.parametrize(
    "heading", ["exposure_time", "Exposure time (ms)", "exp_ms", "Exposure (µs)", "ExpTime [s]"]
)
def test_led_table_reads_exposure_column(tmp_path, heading):
    table = f"na_row,na_col,{heading}\n0,0,1\n0,0.2,16\n"
    assert read_table(tmp_path, table.encode()).exposure.tolist() == [1, 16]


@pytest.mark.parametrize("heading", ["Frame #", "frame_number", "Frame No.", "image_index"])
def test_led_table_reads_frame_column(tmp_path, heading):
    table = f"{heading},na_row,na_col\n2,0,0.2\n1,0,0\n"
    assert read_table(tmp_path, table.encode()).na[:, 1].tolist() == [0, 0.2]


@pytest.mark.parametrize("heading", ["index", "image", "File name"])
def test_led_table_rejects_unsorted_ambiguous_column(tmp_path, heading):
    with pytest.raises(InputError, match=f"not sorted by its column '{heading}'"):
        read_table(tmp_path, f"{heading},na_row,na_col\n2,0,0.2\n1,0,0\n".encode())


def test_led_table_names_unused_columns(tmp_path, caplog):
    leds = read_table(tmp_path, b"index,na_row,na_col,distance_mm,Gain\n1,0,0,80,1\n2,0,0.2,80,2\n")
    assert leds.distance_m == 0.08
    assert "unused columns" in caplog.text and caplog.text.endswith(": 'index', 'Gain'\n")


@pytest.mark.parametrize(
    "text",
    ['na_row,na_col,exposure\n0,0,100\n0,0,"1,200"', "na_row;na_col;exposure\n0;0;1,5\n0;0;1.200"],
)
def test_led_table_rejects_thousands_separators(tmp_path, text):
    (tmp_path / "leds.csv").write_text(text)
    with pytest.raises(InputError, match="thousands separators"):
        read_led_table(tmp_path / "leds.csv")
