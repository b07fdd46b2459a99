"""Reading and checking files that people write: settings, recipes, manifests and tables."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo

from slidelane.dicom_io.core.errors import SettingsError

MAX_TOML_BYTES = 1_000_000


class Strict(BaseModel):
    """Immutable, and a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _from_its_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", path.expanduser())


LocalPath = Annotated[Path, AfterValidator(_from_its_file)]
"""Counts from the `folder` that `checked` is given."""
Checked = TypeVar("Checked", bound=BaseModel)


def read_text(path: Path, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise SettingsError(f"{path} is over the limit of {max_bytes:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_TOML_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from error


def checked(
    kind: type[Checked], values: dict[str, Any], origin: object, folder: Path | None = None
) -> Checked:
    """Validate, and name each wrong key."""
    try:
        return kind.model_validate(values, context=folder)
    except ValidationError as error:
        mistakes = []
        for mistake in error.errors():
            key = ".".join(map(str, mistake["loc"]))
            text = mistake["msg"].removeprefix("Value error, ")
            if mistake["type"] == "extra_forbidden":
                text = "unknown key" + _key_suggestion(kind, key)
            mistakes.append(f"{key}: {text}" if key else text)
        raise SettingsError(f"{origin}: {'; '.join(mistakes)}") from error


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name; empty if no known one is like it."""
    by_folded = {name.casefold(): name for name in known}
    alike = difflib.get_close_matches(wrong.casefold(), by_folded, 1)
    return f" (did you mean {by_folded[alike[0]]!r}?)" if alike else ""


def keys_of(kind: type[BaseModel]) -> Iterator[str]:
    """Dotted, at every depth."""
    for name, field in kind.model_fields.items():
        yield name
        for inner in _models_in(field.annotation):
            yield from (f"{name}.{key}" for key in keys_of(inner))


def _key_suggestion(kind: type[BaseModel], key: str) -> str:
    *tables, wrong = key.split(".")
    table = kind
    for name in tables:
        if name in table.model_fields:
            table = next(_models_in(table.model_fields[name].annotation), table)
    elsewhere = [key for key in keys_of(kind) if key.endswith(f".{wrong}") or key == wrong]
    if elsewhere:
        return f" (did you mean {min(elsewhere, key=lambda one: one.count('.'))!r}?)"
    return suggestion(wrong, table.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
