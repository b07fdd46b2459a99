"""The service's settings. config/slidelane.toml explains each."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, IPvAnyNetwork, model_validator

from slidelane.dicom_io.core.errors import SettingsError
from slidelane.dicom_io.core.validation import Strict, checked, read_toml
from slidelane.dicom_io.network.peer import AE_TITLE, Peer


def _peer(text: object) -> Peer:
    try:
        return Peer.parse(str(text))
    except SettingsError as error:
        raise ValueError(str(error)) from error


Address = Annotated[Peer, BeforeValidator(_peer)]
AeTitle = Annotated[str, Field(pattern=f"^{AE_TITLE}$")]


class AllowedSender(Strict):
    ae_title: AeTitle
    address: IPvAnyNetwork


class ListenerSettings(Strict):
    ae_title: AeTitle = "SLIDELANE"
    host: str = "127.0.0.1"
    port: int = Field(11112, ge=0, le=65535)
    senders: tuple[AllowedSender, ...] = ()
    quiet_seconds: float = Field(60, gt=0)
    short_quiet_seconds: float = Field(2, gt=0)
    stall_seconds: float = Field(60, gt=0)

    @model_validator(mode="after")
    def _is_not_open_to_all(self) -> Self:
        loopback = self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback
        if not loopback and not self.senders:
            raise ValueError(f"listening on {self.host} needs a list of allowed senders")
        return self


class Destination(Strict):
    address: Address
    results: tuple[str, ...] | None = Field(None, min_length=1)
    """Writers' names, where the usual ones are not wanted."""


class Settings(Strict):
    data: Path = Path("slidelane-data")
    model: str | None = None
    pacs: Address | None = None
    destinations: dict[str, Destination] = Field(default_factory=dict)
    analysis_timeout_seconds: float = Field(3600, gt=0)
    listener: ListenerSettings = ListenerSettings()

    @property
    def all_destinations(self) -> dict[str, Destination]:
        """`pacs` is short for a destination of that name."""
        if not self.pacs:
            return self.destinations
        named = self.destinations.get("pacs")
        return self.destinations | {
            "pacs": Destination(address=self.pacs, results=named and named.results)
        }


def load_settings(file: Path | None, port: int | None = None, **overrides: Any) -> Settings:
    """Options override the file. Paths in the file count from its own folder."""
    values = read_toml(file) if file else {}
    if file:
        if isinstance(data := values.get("data"), str):
            values["data"] = file.parent / Path(data).expanduser()
        if isinstance(model := values.get("model"), str) and Path(model).name != model:
            values["model"] = str(file.absolute().parent / Path(model).expanduser())
    values |= {key: value for key, value in overrides.items() if value is not None}
    if port is not None and isinstance(values.setdefault("listener", {}), dict):
        values["listener"]["port"] = port
    return checked(Settings, values, file or "settings")
