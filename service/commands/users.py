"""`slidelane users`."""

import sqlalchemy as sa

from slidelane.dicom_io.core.errors import SettingsError
from slidelane.service.commands.jobs import local_actor
from slidelane.service.settings.values import Settings
from slidelane.service.store import users
from slidelane.service.store.ledger import Ledger
from slidelane.service.store.tables import User


class Users:
    def __init__(self, settings: Settings) -> None:
        self._ledger = Ledger.existing(settings)

    def add(self, name: str, password: str) -> None:
        users.set_password(self._ledger, name, password, local_actor())
        print(f"{users.plain_name(name)} can now sign in.")

    def link(self, name: str) -> None:
        if not self._ledger.spool.console_url.exists():
            raise SettingsError("the web console has not run on this data folder")
        print(sign_in_link(self._ledger, name))

    def remove(self, name: str) -> None:
        users.remove(self._ledger, name, local_actor())

    def list(self) -> None:
        print("\n".join(self._ledger.all(sa.select(User.name).order_by(User.name))) or "No users.")


def sign_in_link(ledger: Ledger, name: str, seconds: float = users.LINK_SECONDS) -> str:
    token = users.new_link_token(ledger, name, local_actor(), seconds)
    return f"{ledger.spool.console_url.read_text()}/sign-in/link?token={token}"
