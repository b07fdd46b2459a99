"""C-ECHO and C-STORE. Success is answered only after the inbox has the instance safely."""

import ipaddress
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pydicom import Dataset
from pynetdicom import AE, evt
from pynetdicom.events import Event

from slidelane.dicom_io.core.datasets import dataset
from slidelane.dicom_io.core.errors import NetworkError, UnreadableSlideError
from slidelane.dicom_io.core.syntaxes import READABLE
from slidelane.dicom_io.network import internals
from slidelane.dicom_io.network.peer import Peer

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
VERIFICATION = "1.2.840.10008.1.1"
MAX_ASSOCIATIONS = 32

log = logging.getLogger(__name__)


class Inbox(Protocol):
    incoming: Path
    """Where transfers in flight are written, on the disk where they will stay."""

    def store(self, path: Path, association: object) -> None:
        """Move the file to safety, or raise UnreadableSlideError or OSError."""

    def ended(self, association: object, in_order: bool) -> None:
        """Called once for each association."""


class Sender(NamedTuple):
    ae_title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network


@contextmanager
def listening(
    address: Peer,
    inbox: Inbox,
    sop_classes: Collection[str],
    senders: Collection[Sender] = (),
    stall_seconds: float = 60,
) -> Iterator[Peer]:
    """Serve in threads, and give the address that was bound. With no `senders`, any may send."""
    internals.configure()
    entity = AE(address.ae_title)
    entity.maximum_pdu_size = internals.MAX_PDU_BYTES
    entity.maximum_associations = MAX_ASSOCIATIONS
    entity.network_timeout, entity.acse_timeout = stall_seconds, min(10, stall_seconds)
    entity.add_supported_context(VERIFICATION)
    for sop_class in sop_classes:
        entity.add_supported_context(sop_class, list(READABLE))

    def connected(event: Event) -> None:
        association = event.assoc
        internals.receive_into(association, inbox.incoming, stall_seconds)
        internals.when_ended(association, lambda: inbox.ended(association, association.is_released))

    handlers: list[Any] = [
        (evt.EVT_CONN_OPEN, connected),
        (evt.EVT_REQUESTED, _admit, [senders]),
        (evt.EVT_C_STORE, _store, [inbox]),
    ]
    try:
        server = entity.start_server((address.host, address.port), False, evt_handlers=handlers)
    except OSError as error:
        raise NetworkError(
            f"cannot listen on {address.host} port {address.port}: {error.strerror}"
        ) from error
    assert server
    try:
        yield address._replace(port=server.server_address[1])
    finally:
        entity.shutdown()


def _admit(event: Event, senders: Collection[Sender]) -> None:
    request: Any = event.assoc.requestor.primitive
    title, address = request.calling_ae_title.strip(), event.assoc.requestor.address
    host = ipaddress.ip_address(address)
    host = getattr(host, "ipv4_mapped", None) or host
    if senders and not any(one.ae_title == title and host in one.network for one in senders):
        log.warning("refused %r at %s: it is not among the allowed senders", title, address)
        # Permanent, by the service user: calling AE title not recognised.
        event.assoc.acse.send_reject(1, 1, 3)
        event.assoc.kill()


def _store(event: Event, inbox: Inbox) -> Dataset:
    file = internals.take_partial_file(event.assoc, event.dataset_path)
    try:
        file.close()
        if file.error:
            raise file.error
        inbox.store(file.path, event.assoc)
    except UnreadableSlideError as error:
        return _refusal(event, CANNOT_UNDERSTAND, str(error).replace(file.path.name, "instance"))
    except OSError as error:
        return _refusal(event, OUT_OF_RESOURCES, f"cannot store it: {error.strerror or error}")
    except Exception:
        log.exception("could not store an instance")
        raise
    finally:
        file.discard()
        internals.restart_idle_timer(event.assoc)
    return dataset(Status=SUCCESS)


def _refusal(event: Event, status: int, reason: str) -> Dataset:
    log.warning("refused an instance from %r: %s", event.assoc.requestor.ae_title, reason)
    comment = reason.encode("ascii", "replace").decode().replace("\\", "/")[:64]
    return dataset(Status=status, ErrorComment=comment)
