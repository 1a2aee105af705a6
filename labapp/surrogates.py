"""File names that are not valid Unicode, which Python represents with surrogate code points."""


def escape_surrogates(text: str) -> str:
    """Return `text` with each surrogate as a backslash escape, so that it encodes as UTF-8."""
    return text.encode(errors="backslashreplace").decode()
