"""The base of all validated settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from models.common.errors import InputError


class Settings(BaseModel):
    """Immutable values with units in their names; an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    if not TYPE_CHECKING:  # type checkers derive the signature from the fields

        def __init__(self, /, **values):
            with _translate_validation_errors(type(self).__name__):
                super().__init__(**values)

        # Without this mark, pydantic would also call it for nested values, and lose their keys.
        __init__.__pydantic_base_init__ = True

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                close = get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = f"did you mean '{close[0]}'?" if close else "known keys: "
                known = "" if close else ", ".join(cls.model_fields)
                raise ValueError(f"unknown key '{key}'; {hint}{known}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: str) -> Self:
        """Validate a user's values; `origin` says where they came from, for the message."""
        with _translate_validation_errors(origin):
            return cls.model_validate(values)

    def updated(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        return self.parse(dict(self) | changes, type(self).__name__)


@contextmanager
def _translate_validation_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problems = "; ".join(_describe_problem(problem) for problem in error.errors())
        raise InputError(f"{origin}: {problems}") from None


def _describe_problem(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    if problem["type"] == "missing":
        return f"{key} is missing"
    return f"{key} = {problem['input']!r}: {problem['msg'].lower()}"
