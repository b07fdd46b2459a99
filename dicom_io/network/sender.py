"""Sending files by C-STORE."""

import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset
from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from slidelane.dicom_io.core.errors import NetworkError, UnreadableSlideError
from slidelane.dicom_io.core.progress import Progress, no_progress
from slidelane.dicom_io.core.syntaxes import NATIVE
from slidelane.dicom_io.network import internals
from slidelane.dicom_io.network.peer import Peer
from slidelane.dicom_io.slides.uncompressing import write_uncompressed

_CONNECT_SECONDS, _STALL_SECONDS, _ANSWER_SECONDS = 10, 60, 300
_SOP_CLASS_NOT_SUPPORTED = 0x0122


class _Refusal(NamedTuple):
    reason: str
    of_the_type: bool


class TypesRefusedError(NetworkError):
    """The peer took some files, and has no use for the type of the others. Retrying is futile."""


def send_files(
    paths: Sequence[Path], peer: Peer, calling_ae_title: str, progress: Progress = no_progress
) -> None:
    """Send all that the peer will take, then raise NetworkError if it refused any.

    A peer that refuses a file's transfer syntax gets it uncompressed.
    """
    kinds = [_kind(path) for path in paths]
    association = _associate(peer, calling_ae_title, set(kinds))
    refusals = []
    try:
        for done, (path, kind) in enumerate(zip(paths, kinds, strict=True)):
            progress("Sending", done, len(paths))
            if refusal := _send(association, path, *kind, peer):
                refusals.append(refusal)
        progress("Sending", len(paths), len(paths))
    finally:
        association.release()
    if refusals:
        reasons = "; ".join(dict.fromkeys(refusal.reason for refusal in refusals))
        is_final = len(refusals) < len(paths) and all(one.of_the_type for one in refusals)
        error = TypesRefusedError if is_final else NetworkError
        raise error(f"{peer} refused {len(refusals)} of {len(paths)} instances: {reasons}")


def _kind(path: Path) -> tuple[UID, UID]:
    meta = read_file_meta_info(path)
    return meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID


def _associate(peer: Peer, calling_ae_title: str, kinds: set[tuple[UID, UID]]) -> Association:
    internals.configure()
    entity = AE(calling_ae_title)
    entity.connection_timeout = entity.acse_timeout = _CONNECT_SECONDS
    entity.dimse_timeout, entity.network_timeout = _ANSWER_SECONDS, None
    for offer in sorted({(kind, one) for kind, syntax in kinds for one in (syntax, *NATIVE)}):
        entity.add_requested_context(*offer)
    connected: list[evt.Event] = []
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            ae_title=peer.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, connected.append)],
        )
    except (socket.gaierror, UnicodeError) as error:
        raise NetworkError(f"cannot reach {peer}: the host name is unknown") from error
    if association.is_established:
        internals.tune_connection(association, _STALL_SECONDS)
        internals.pace_sending(association)
        return association
    if not connected:
        raise NetworkError(f"cannot reach {peer}: nothing answers there; is it down?")
    if association.is_rejected:
        reason = getattr(association.acceptor.primitive, "reason_str", "no reason given")
        raise NetworkError(f"{peer} rejected the association from {calling_ae_title}: {reason}")
    if association.rejected_contexts:
        offered = ", ".join(sorted(f"{kind.name} in {syntax.name}" for kind, syntax in kinds))
        raise NetworkError(f"{peer} accepts none of: {offered}")
    raise NetworkError(f"{peer} took the connection but did not answer as a DICOM peer")


def _send(
    association: Association, path: Path, sop_class: UID, syntax: UID, peer: Peer
) -> _Refusal | None:
    accepted = {
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == sop_class
    }
    chosen = next((one for one in (syntax, *NATIVE) if one in accepted), None)
    if not chosen:
        return _Refusal(f"it does not accept {sop_class.name}", of_the_type=True)
    if chosen == syntax:
        status = _store(association, path)
    else:
        with tempfile.NamedTemporaryFile() as copy:
            try:
                write_uncompressed(path, chosen, Path(copy.name))
            except UnreadableSlideError as error:
                return _Refusal(f"it does not accept {syntax.name}, and {error}", of_the_type=False)
            status = _store(association, Path(copy.name))
    if "Status" not in status:
        raise NetworkError(f"{peer} broke off or stopped answering during the transfer")
    if code_to_category(status.Status) in ("Success", "Warning"):
        return None
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status.Status, ("", "unknown status"))[1]
    reason = f"{status.get('ErrorComment') or meaning} (0x{status.Status:04X}, {sop_class.name})"
    return _Refusal(reason, of_the_type=status.Status == _SOP_CLASS_NOT_SUPPORTED)


def _store(association: Association, path: Path) -> Dataset:
    return association.send_c_store(path) if association.is_established else Dataset()
