"""Reading and checking files that people write: settings, recipes, manifests and tables."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from slidelane.dicom_io.core.errors import SettingsError

MAX_TOML_BYTES = 1_000_000


class Strict(BaseModel):
    """Immutable, and a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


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


def checked(kind: type[Checked], values: dict[str, Any], origin: object) -> Checked:
    """Validate, and name each wrong key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        mistakes = []
        for mistake in error.errors():
            key = ".".join(map(str, mistake["loc"]))
            unknown = mistake["type"] == "extra_forbidden"
            text = "unknown key" if unknown else mistake["msg"].removeprefix("Value error, ")
            mistakes.append(f"{key}: {text}" if key else text)
        raise SettingsError(f"{origin}: {'; '.join(mistakes)}") from error
