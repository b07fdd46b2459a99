"""The durable job queue. Only this module knows that it is DBOS."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer

_NAME = "slidelane"
# DBOS resumes only jobs of its own application version, so this must outlast upgrades.
_JOB_FORMAT = "1"
_UNFINISHED = ("DELAYED", "ENQUEUED", "PENDING")
_DRAIN_SECONDS = 20


class JobKind(NamedTuple):
    run: Callable[..., None]
    """Takes the job's id and its arguments. It may run twice."""
    at_once: int


class JobQueue:
    def __init__(self, engine: sa.Engine) -> None:
        # DBOS begins its own transactions, so it gets connections of its own.
        self._url = engine.url.render_as_string(hide_password=False)
        self._client = DBOSClient(
            system_database_url=self._url,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_NAME,
            lazy=True,
        )

    @contextmanager
    def working(self, kinds: Mapping[str, JobKind]) -> Iterator[None]:
        """Run jobs, interrupted ones included, each kind in a queue of its own."""
        DBOS(
            config={
                "name": _NAME,
                "system_database_url": self._url,
                "application_version": _JOB_FORMAT,
                "executor_id": "local",
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
            }
        )
        for name, kind in kinds.items():
            _register(name, kind.run)
        DBOS.launch()
        try:
            for name, kind in kinds.items():
                DBOS.register_queue(name, worker_concurrency=kind.at_once, polling_interval_sec=0.1)
            yield
        finally:
            DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=_DRAIN_SECONDS)

    def add(
        self, connection: sa.Connection, kind: str, *arguments: Any, delay_seconds: float = 0
    ) -> str:
        """Returns the job's id. The job exists only if the caller's transaction commits."""
        job = str(uuid.uuid4())
        options: Any = {"workflow_name": kind, "queue_name": kind, "workflow_id": job}
        if delay_seconds:
            options["delay_seconds"] = delay_seconds
        self._client.enqueue_in_transaction(connection, options, job, *arguments)
        return job

    def is_unfinished(self, job: str) -> bool:
        status = DBOS.get_workflow_status(job)
        return status is not None and status.status in _UNFINISHED


def _register(name: str, run: Callable[..., None]) -> None:
    @DBOS.step(name=f"{name}-step")
    def step(*arguments: Any) -> None:
        run(*arguments)

    @DBOS.workflow(name=name, max_recovery_attempts=10)
    def workflow(*arguments: Any) -> None:
        step(*arguments)
