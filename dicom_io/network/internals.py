"""Every change to pynetdicom's private parts. Its version is pinned for this module's sake."""

import contextlib
import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pynetdicom import _config, dimse_messages
from pynetdicom.association import Association

# 1 MB is 3.5 times slower, and 0 (no limit) buffers whole files.
MAX_PDU_BYTES = 256 * 1024
_MAX_BUFFERED_BYTES = 4 * 1024 * 1024
_MAX_QUEUED_PDUS = 64


class PartialFile:
    """Takes the place of pynetdicom's temporary file.

    It lies on the spool's disk, and holds back a write error so that it can become a status.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{uuid.uuid4().hex}.part"
        self.name = str(self.path)
        self.file = self
        self.error: OSError | None = None
        try:
            self._file = self.path.open("wb")
        except OSError as error:
            self.error = error

    def write(self, content: bytes) -> int:
        if not self.error:
            try:
                self._file.write(content)
            except OSError as error:
                self.error = error
                self.discard()
        return len(content)

    def flush(self) -> None:
        """pynetdicom asks for this after every PDU; closing is enough."""

    def close(self) -> None:
        try:
            if hasattr(self, "_file"):
                self._file.close()
        except OSError as error:
            self.error = self.error or error

    def discard(self) -> None:
        self.close()
        with contextlib.suppress(OSError):
            self.path.unlink()


_receiving: dict[Association, tuple[Path, dict[Path, PartialFile]]] = {}
_temporary_file = dimse_messages.NamedTemporaryFile  # type: ignore[attr-defined]


def _open_partial_file(**options: Any) -> Any:
    association = threading.current_thread().assoc  # type: ignore[attr-defined]
    if association not in _receiving:
        return _temporary_file(**options)
    folder, files = _receiving[association]
    file = PartialFile(folder)
    files[file.path] = file
    return file


def configure() -> None:
    """Stream instances from and to disk. These switches hold for the whole process."""
    _config.STORE_RECV_CHUNKED_DATASET = True
    _config.STORE_SEND_CHUNKED_DATASET = True
    _config.LOG_HANDLER_LEVEL = "none"
    dimse_messages.NamedTemporaryFile = _open_partial_file  # type: ignore[attr-defined,assignment]
    # It logs tracebacks for what we report in a line.
    logging.getLogger("pynetdicom").propagate = False


def receive_into(association: Association, folder: Path, stall_seconds: float) -> None:
    """Receive whole PDUs into `folder`, and drop a peer that stalls or would fill our memory."""
    _receiving[association] = folder, {}
    transport: Any = association.dul.socket
    connection: socket.socket = transport.socket
    tune_connection(association, stall_seconds)

    def receive(count: int) -> bytearray:
        message: Any = association.dimse.message
        buffers = (message.encoded_command_set, message.data_set) if message else ()
        if count + sum(buffer.tell() for buffer in buffers if buffer) > _MAX_BUFFERED_BYTES:
            raise ConnectionAbortedError("the peer sent more than it may at once")
        content = bytearray(count)
        view, filled = memoryview(content), 0
        while filled < count and (received := connection.recv_into(view[filled:])):
            filled += received
        return content if filled == count else content[:filled]

    transport.recv = receive


def tune_connection(association: Association, stall_seconds: float) -> None:
    transport: Any = association.dul.socket
    transport.socket.settimeout(stall_seconds)
    # Nagle's algorithm would hold each short message back for 40 ms.
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def take_partial_file(association: Association, path: Path) -> PartialFile:
    """The file of a finished transfer, which is now the caller's to move or discard."""
    return _receiving[association][1].pop(path)


def when_ended(association: Association, callback: Callable[[], None]) -> None:
    """Clear up once, however it ends. Some of pynetdicom's failures raise no event."""
    run = association.run

    def run_and_clear_up() -> None:
        try:
            run()
        finally:
            for file in _receiving.pop(association)[1].values():
                file.discard()
            callback()

    association.run = run_and_clear_up  # type: ignore[method-assign]


def restart_idle_timer(association: Association) -> None:
    """Time that we spent storing is not the peer's silence."""
    association.dul._idle_timer.restart()


def pace_sending(association: Association) -> None:
    """Without this, a file is read into the send queue as fast as the disk allows."""
    provider: Any = association.dul
    send = provider.send_pdu

    def send_when_there_is_room(primitive: object) -> None:
        while provider.to_provider_queue.qsize() >= _MAX_QUEUED_PDUS:
            if not provider.is_alive():
                return
            time.sleep(0.0005)
        send(primitive)

    provider.send_pdu = send_when_there_is_room
