"""How long work tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the task's name, the steps done and the steps in all."""


def no_progress(task: str, done: int, total: int) -> None:
    """For callers that show nothing."""
