import re
from pathlib import Path

import pytest
from typer.main import get_command

import labapp
from labapp.cli import app

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
COMMANDS = get_command(app).commands


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[ROOT / "docs" / page], re.DOTALL)


def test_python_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in list_code_blocks("python.md", "python"):
        exec(example, names)
    assert names["summary"]["psnr_db"] > 33
    assert names["result"].fits and names["frames"].shape == (4, 128, 128)
    assert all(hasattr(labapp, name) for name in labapp.__all__)


def test_first_dataset_commands_succeed(labapp):
    [commands] = list_code_blocks("first-dataset.md", "sh")
    for line in commands.splitlines():
        result = labapp(*line.partition("#")[0].split()[1:])
        assert result.status == 0, result.err


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page_has_valid_links_and_options(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        linked = (page.parent / target).resolve() if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", PAGES[linked], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    for name, arguments in re.findall(r"labapp ([a-z][a-z-]+)( [^`\n]*)", PAGES[page]):
        if name in COMMANDS:
            options = {
                option for parameter in COMMANDS[name].params for option in parameter.opts
            } | {"--help"}
            assert set(re.findall(r"--[a-z-]+", arguments)) <= options, arguments
