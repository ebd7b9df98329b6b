"""The base of every config section, and the value types that several share."""

import datetime
import re
import typing
from typing import Annotated, Any, Self, TypeVar

import pydantic

from rlcore.errors import ConfigError, suggestion

T = TypeVar("T")


class Settings(pydantic.BaseModel):
    """A config section: frozen, and strict about unknown keys."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True, protected_namespaces=()
    )

    @classmethod
    def parse(cls, values: Any, section: str = "") -> Self:
        """Validate `values`, reporting every mistake in one ConfigError."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise ConfigError("\n".join(_explain(cls, detail, section) for detail in error.errors())) from None

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy with these values for the keys that were left unset, which still count as unset.

        A key whose default a subclass has changed keeps that default.
        """
        classes = [base for base in type(self).__mro__ if issubclass(base, Settings)]

        def is_open(key: str) -> bool:
            declared = [base.model_fields[key].default for base in classes if key in base.model_fields]
            return key not in self.model_fields_set and declared[0] == declared[-1]

        return self.replacing(**{key: value for key, value in defaults.items() if is_open(key)})

    def replacing(self, **values: Any) -> Self:
        """A copy with these values, unchecked, in which the same keys count as set."""
        copy = self.model_copy(update=values)
        copy.model_fields_set.intersection_update(self.model_fields_set)
        return copy


def _explain(root: type[Settings], error: Any, section: str) -> str:
    location = [str(part) for part in error["loc"]]
    key = ".".join(filter(None, [section, *location]))
    if error["type"] == "extra_forbidden":
        return f"{key}: unknown key.{suggestion(location[-1], _keys_at(root, location[:-1]))}"
    if error["type"] == "missing":
        return f"{key}: this key is required."
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"])
    hint = ""
    if error["type"] == "literal_error":
        hint = suggestion(str(error["input"]), re.findall(r"'([^']*)'", error["ctx"]["expected"]))
    return f"{key or 'config'}: {error['msg']}, not {str(error['input'])[:80]!r}.{hint if 'mean' in hint else ''}"


def _keys_at(model: type[Settings], location: list[str]) -> list[str]:
    for part in location:
        if part in model.model_fields:
            annotation = model.model_fields[part].annotation
            nested = [annotation, *typing.get_args(annotation)]
            model = next((kind for kind in nested if isinstance(kind, type) and issubclass(kind, Settings)), model)
    return list(model.model_fields)


def label_text(value: Any) -> str:
    """A Python value spelt as the logs' canonical text spells it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _text(value: Any) -> Any:
    return label_text(value) if isinstance(value, int | float | datetime.date) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}


def length_of(duration: str | float) -> float:
    """A duration as a number: seconds where it has a unit, otherwise as it stands."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]+)\s*", duration.lower()) if isinstance(duration, str) else None
    amount = float(match[1]) * _SECONDS.get(match[2], 0) if match else duration
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 < amount < float("inf"):
        raise ValueError(f"expected a positive number, or one with a unit ({', '.join(_SECONDS)}) as in 30d.")
    return amount


def _duration(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        value = f"{value.total_seconds():f}s"
    length_of(value)
    return value


Name = Annotated[str, pydantic.BeforeValidator(_text)]
Names = Annotated[list[Name], pydantic.BeforeValidator(_listed)]
Values = Annotated[list[Name | None], pydantic.BeforeValidator(_listed), pydantic.Field(min_length=1)]
ByName = Annotated[dict[Name, T], pydantic.BeforeValidator(lambda value: {} if value is None else value)]
Duration = Annotated[str | float, pydantic.BeforeValidator(_duration)]
