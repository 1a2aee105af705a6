"""Write docs/api.md from the public names' source: `python -m docs.generate_api`."""

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import labapp
from labapp.acquisition.run import RunOutcome
from labapp.alignment.live_dpc import LiveDpcImage
from labapp.jobs import JobStatus
from labapp.reconstruction.reconstructor import FrameReconstructor
from labapp.training import TrainingResult
from models.common.progress import Progress
from models.options import SolverOptions
from models.result import ReconstructionResult

PATH = Path(__file__).with_name("api.md")
HEADER = """# API reference

Generated from the source by `python -m docs.generate_api`. [Python](python.md) has examples.
The types under [Results and progress](#results-and-progress) are returned or passed to callbacks,
and need no import."""
PACKAGES = "labapp", "calibration", "drivers", "models"
RESULT_TYPES = (
    FrameReconstructor,
    LiveDpcImage,
    ReconstructionResult,
    SolverOptions,
    Progress,
    JobStatus,
    RunOutcome,
    TrainingResult,
)
JOB_METHODS = "execute pause resume cancel status"
PUBLIC_METHODS = {
    "Bench": "profile slm camera leds close",
    "CalibrationRun": JOB_METHODS,
    "Dataset": "header confirmed done __getitem__ close",
    "LedSettings": "grid_positions_mm",
    "LiveDpc": JOB_METHODS,
    "Profile": "read",
    "ReconstructionResult": "misfit fits",
    "Run": f"resuming {JOB_METHODS}",
}
"""These classes' other methods and attributes are internal, as are other settings' methods."""


class Entry(NamedTuple):
    name: str
    declaration: str
    docstring: str | None
    is_field: bool = False


def list_sections() -> dict[str, dict[str, Any]]:
    """Return each section's objects by their displayed names."""
    sections = {
        module.__name__: {
            f"{module.__name__}.{name}": value
            for name in sorted(module.__all__)
            if not inspect.ismodule(value := getattr(module, name))
        }
        for module in (labapp, labapp.devices)
    }
    sections["labapp.export"] = {"labapp.export.export": labapp.export.export}
    return sections | {"Results and progress": {cls.__name__: cls for cls in RESULT_TYPES}}


def list_entries(name: str, value: Any) -> list[Entry]:
    """Return the entry of a function or class, followed by those of its public members."""
    node = _parse_source(value)
    if isinstance(node, ast.FunctionDef):
        return [_describe_function(node, name)]
    members = {
        entry.name: entry
        for base in reversed(value.__mro__)
        if base.__module__.partition(".")[0] in PACKAGES and base.__name__ != "Settings"
        for entry in _list_members(_parse_source(base).body)
    }
    declaration, docstring = f"class {name}", ast.get_docstring(node)
    if issubclass(value, Exception):
        declaration += f"({', '.join(base.__name__ for base in value.__bases__)})"
    elif constructor := members.get("__init__"):
        declaration += constructor.declaration.removeprefix("__init__").removesuffix(" -> None")
        docstring = docstring and f"{docstring}\n\n{constructor.docstring or ''}".strip()
    public = PUBLIC_METHODS.get(value.__name__, "" if hasattr(value, "model_fields") else None)
    # An attribute without a docstring is not detected, so it is added as undocumented.
    members |= {n: Entry(n, n, None) for n in (public or "").split() if n not in members}
    return [Entry(name, declaration, docstring)] + [
        entry for entry in members.values() if _is_public(entry, public)
    ]


def render_reference() -> str:
    """Return the text of docs/api.md."""
    blocks = [HEADER]
    for title, objects in list_sections().items():
        blocks.append(f"## {title}")
        for name, value in objects.items():
            entry, *members = list_entries(name, value)
            blocks += [f"### {name}", f"```text\n{entry.declaration}\n```", entry.docstring]
            blocks.append("\n".join(map(_format_member, members)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _parse_source(value: Any) -> Any:
    return ast.parse(inspect.getsource(value)).body[0]


def _is_public(entry: Entry, public_methods: str | None) -> bool:
    if public_methods is not None and entry.name in public_methods.split():
        return True
    is_private = entry.name.startswith("_") and entry.name not in ("__call__", "__getitem__")
    return not is_private and (entry.is_field or public_methods is None)


def _describe_function(node: ast.FunctionDef, name: str) -> Entry:
    parameters = ast.unparse(node.args).removeprefix("self").removeprefix("cls").lstrip(", ")
    returns = ast.unparse(node.returns)
    is_property = any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
    declaration = f"{name}: {returns}" if is_property else f"{name}({parameters}) -> {returns}"
    return Entry(name, declaration, ast.get_docstring(node))


def _list_members(body: list[ast.stmt]) -> Iterator[Entry]:
    """Yield the methods, the fields, and the attributes that `__init__` documents."""
    for node, docstring in _pair_with_docstrings(body):
        if isinstance(node, ast.FunctionDef):
            yield _describe_function(node, node.name)
            if node.name == "__init__":
                yield from _list_attributes(node)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield Entry(node.target.id, ast.unparse(node), docstring, is_field=True)


def _list_attributes(constructor: ast.FunctionDef) -> Iterator[Entry]:
    """Yield the attributes whose assignment is followed by a docstring."""
    for block in ast.walk(constructor):
        for node, docstring in _pair_with_docstrings(getattr(block, "body", None)):
            if docstring and (match := re.match(r"self\.((\w+)(: .+?)?) = ", ast.unparse(node))):
                yield Entry(match[2], match[1], docstring)


def _pair_with_docstrings(body: Any) -> Iterator[tuple[ast.stmt, str | None]]:
    for node, following in pairwise([*body, ast.Pass()] if isinstance(body, list) else []):
        yield node, ast.get_docstring(ast.Module([following], []))


def _format_member(entry: Entry) -> str:
    description = f": {' '.join(entry.docstring.split())}" if entry.docstring else ""
    return f"- `{entry.declaration}`{description}"


if __name__ == "__main__":
    PATH.write_text(render_reference(), "utf-8", newline="\n")
