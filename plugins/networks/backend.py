"""Keras, imported without the native libraries' start-up chatter."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

__all__ = ["keras", "native_log_dropped"]


@contextmanager
def native_log_dropped() -> Iterator[None]:
    # TensorFlow prints, among other things, an error on every machine that has no GPU.
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
with native_log_dropped():
    import keras

    keras.ops.zeros(1)
# It warns of retracing whenever a few networks are each traced once.
logging.getLogger("tensorflow").setLevel(logging.ERROR)
