from docs.generate_api import PATH, list_entries, list_sections, render_reference


def test_api_reference_is_current():
    assert PATH.read_text("utf-8") == render_reference(), "run `python -m docs.generate_api`"


def test_public_names_have_docstrings():
    undocumented = [
        f"{name}: {entry.name}"
        for objects in list_sections().values()
        for name, value in objects.items()
        for entry in list_entries(name, value)
        if not (entry.docstring or entry.is_field)
    ]
    assert not undocumented, "\n".join(undocumented)
