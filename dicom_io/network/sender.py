"""Sending files by C-STORE."""

import socket
from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian, JPEGLSLossless
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from slidelane.dicom_io.core.errors import NetworkError
from slidelane.dicom_io.core.progress import Progress, no_progress
from slidelane.dicom_io.network import internals
from slidelane.dicom_io.network.peer import Peer

_CONNECT_SECONDS, _STALL_SECONDS, _ANSWER_SECONDS = 10, 60, 300
_NATIVE = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
_SEGMENTATION = "1.2.840.10008.5.1.4.1.1.66.4"


def send_files(
    paths: Sequence[Path], peer: Peer, calling_ae_title: str, progress: Progress = no_progress
) -> None:
    """Send all that the peer will take, then raise NetworkError if it refused any."""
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
        reasons = "; ".join(dict.fromkeys(refusals))
        raise NetworkError(f"{peer} refused {len(refusals)} of {len(paths)} instances: {reasons}")


def _kind(path: Path) -> tuple[UID, UID]:
    meta = read_file_meta_info(path)
    return meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID


def _syntaxes(sop_class: UID, syntax: UID) -> tuple[UID, ...]:
    """Best first. Results are small enough to encode anew; slides go as they are."""
    is_result = sop_class == _SEGMENTATION or "SR" in sop_class.name
    return (syntax, *_NATIVE) if is_result else (syntax,)


def _associate(peer: Peer, calling_ae_title: str, kinds: set[tuple[UID, UID]]) -> Association:
    internals.configure()
    entity = AE(calling_ae_title)
    entity.connection_timeout = entity.acse_timeout = _CONNECT_SECONDS
    entity.dimse_timeout, entity.network_timeout = _ANSWER_SECONDS, None
    for offer in sorted({(kind[0], syntax) for kind in kinds for syntax in _syntaxes(*kind)}):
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
) -> str | None:
    """Why the peer refused the file, if it did."""
    accepted = {
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == sop_class
    }
    if not accepted.intersection(_syntaxes(sop_class, syntax)):
        return f"it does not accept {sop_class.name} in {syntax.name}"
    status = Dataset()
    if association.is_established:
        status = association.send_c_store(path if syntax in accepted else _uncompressed(path))
    if "Status" not in status:
        raise NetworkError(f"{peer} broke off or stopped answering during the transfer")
    if code_to_category(status.Status) in ("Success", "Warning"):
        return None
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status.Status, ("", "unknown status"))[1]
    return f"{status.get('ErrorComment') or meaning} (0x{status.Status:04X})"


def _uncompressed(path: Path) -> Dataset:
    instance = dcmread(path)
    if instance.file_meta.TransferSyntaxUID == JPEGLSLossless:
        instance.decompress(generate_instance_uid=False)
    return instance
