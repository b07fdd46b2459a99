"""Real programs, on this machine's loopback."""

import io
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pydicom
import pytest
import requests

SLIDELANE = Path(sys.executable).with_name("slidelane")


def program(name):
    # pynetdicom installs its own storescu and the like beside Python.
    folders = [*os.get_exec_path(), "/usr/sbin"]
    for folder in folders:
        found = shutil.which(name, path=folder)
        if found and not Path(found).read_bytes().startswith(b"#!"):
            return found
    pytest.skip(f"{name} is not installed")


def slidelane(*arguments, cwd=None):
    run = subprocess.run(
        [SLIDELANE, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=600
    )
    assert "Traceback" not in run.stderr, run.stderr
    return run


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def storescu(port, *files, options=()):
    command = [
        program("storescu"),
        "-R",
        "-xy",
        *options,
        "-aec",
        "SLIDELANE",
        "127.0.0.1",
        str(port),
    ]
    return subprocess.run([*command, *files], capture_output=True, text=True, timeout=120)


@contextmanager
def started(command, port):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: is_listening(port))
        yield
    finally:
        process.terminate()
        process.wait()


class Orthanc:
    def __init__(self, folder, **settings):
        self._settings = settings
        self.folder, self.port, self.http_port = folder, free_port(), free_port()
        self.address = f"ORTHANC@127.0.0.1:{self.port}"
        self.url = f"http://127.0.0.1:{self.http_port}"

    @contextmanager
    def running(self):
        self.folder.mkdir(exist_ok=True)
        settings = {
            "StorageDirectory": str(self.folder),
            "DicomAet": "ORTHANC",
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            **self._settings,
        }
        (self.folder / "orthanc.json").write_text(json.dumps(settings))
        with started([program("Orthanc"), self.folder / "orthanc.json"], self.http_port):
            yield self

    def instances(self, modality):
        query = {"Level": "Instance", "Query": {"Modality": modality}}
        found = requests.post(f"{self.url}/tools/find", json=query).json()
        files = (requests.get(f"{self.url}/instances/{one}/file").content for one in found)
        return [pydicom.dcmread(io.BytesIO(file)) for file in files]

    def clear(self):
        for study in requests.get(f"{self.url}/studies").json():
            requests.delete(f"{self.url}/studies/{study}").raise_for_status()


class Service:
    def __init__(self, folder, *options):
        folder.mkdir(exist_ok=True)
        self.data, self._log = folder / "data", folder / f"log-{time.time_ns()}"
        command = [SLIDELANE, "serve", "--port", "0", "--data", self.data, *map(str, options)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def __enter__(self):
        wait_for(lambda: "listening as" in self.log or self.process.poll() is not None)
        assert "listening as" in self.log, self.log
        self.port = int(re.search(r"listening as \S+:(\d+)", self.log)[1])
        return self

    def __exit__(self, failure, *_):
        print(self.log)
        if self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(60) == 0
        assert "Traceback" not in self.log

    @property
    def log(self):
        return self._log.read_text()

    def children(self):
        """Process ids by whether they have TensorFlow loaded."""
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        pids = [int(pid) for task in tasks for pid in task.read_text().split()]
        ours = [pid for pid in pids if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        return {"tensorflow" in Path(f"/proc/{pid}/maps").read_text(): pid for pid in ours}

    def kill(self):
        os.kill(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def slides(self):
        with closing(sqlite3.connect(self.data / "slidelane.db")) as database:
            database.row_factory = sqlite3.Row
            return [
                dict(row) for row in database.execute("select * from slides order by received_at")
            ]

    def wait_for_states(self, *states):
        wait_for(lambda: tuple(slide["state"] for slide in self.slides()) == states)
        return self.slides()
