import html
import json
import re
import shlex

import h5py
import numpy as np
import pytest

import labapp
from labapp.cli import main
from labapp.export.report import write_report
from labapp.storage import notes


def run_command(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main([*map(str, arguments), "--json"])
    printed = capsys.readouterr()
    assert not end.value.code, printed.err
    return json.loads(printed.out), printed.err


def test_notes_round_trip_without_modifying_dataset(copy):
    before, texts = copy.read_bytes(), ["lens cleaned, λ/2 turned", "two\n\n\tparagraphs"]
    assert notes.read_notes(copy) == []
    for text in (*texts, "  "):
        notes.add_note(copy, text)
    with notes.get_notes_path(copy).open("ab") as file:
        file.write(b"\r\ntyped in Notepad\r\n")
    assert [text for _, text in notes.read_notes(copy)] == [*texts, "typed in Notepad"]
    assert [bool(time) for time, _ in notes.read_notes(copy)] == [True, True, False]
    assert copy.read_bytes() == before


def test_report_shows_state_flags_and_notes(interrupted):
    with h5py.File(interrupted, "r+") as file:
        file["record/flags"][:] = 0, 2, 2
    notes.add_note(interrupted, "<b>door</b> opened")
    page = write_report(interrupted).read_text("utf-8")
    for part in "copy.h5, simulated", "interrupted", "2 of 3", "saturated (1)<td>2", "image/png":
        assert part in page
    assert "&lt;b&gt;door&lt;/b&gt; opened" in page


def test_report_command_repeats_run(tmp_path, capsys):
    (profile := tmp_path / "bench.toml").write_text("[optics]\nwavelength_nm = 532")
    first = tmp_path / "my run.h5"
    plan = "--count", 2, "--frame-px", 128, "--grey-low", 50, "--profile", profile
    summary, _ = run_command(capsys, "acquire", "--simulate", "--out", first, *plan)
    page = (tmp_path / summary["report"]).read_text("utf-8")
    command = html.unescape(re.search("<pre>(.*)</pre>", page)[1])
    summary, _ = run_command(capsys, *shlex.split(command.replace("\\", "/"))[1:])
    with labapp.Dataset(first) as one, labapp.Dataset(summary["path"]) as other:
        assert one.path != other.path
        assert (one.header.plan, one.header.profile) == (other.header.plan, other.header.profile)
        assert np.array_equal(one["patterns"], other["patterns"])


def test_report_write_failure_does_not_fail_run(tmp_path, capsys):
    (tmp_path / "run.h5.report.html").mkdir()
    plan = "--count", 1, "--frame-px", 128, "--out", tmp_path / "run.h5"
    summary, warnings = run_command(capsys, "acquire", "--simulate", *plan)
    assert (summary["complete"], summary["report"]) == (True, None)
    assert "report could not be written" in warnings


def test_export_command_prints_summary(files, tmp_path, capsys):
    summary, _ = run_command(capsys, "export", files["result"], "--out", tmp_path / "scores.csv")
    assert (summary["kind"], summary["objects"], summary["simulated"]) == ("csv", 3, True)
    assert "psnr_db" in (tmp_path / "scores.csv").read_text("utf-8-sig")
