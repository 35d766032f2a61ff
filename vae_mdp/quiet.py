"""Keeps the start-up messages of TensorFlow, Reverb and gym off the terminal."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discard standard error, including what C++ writes to it. Exceptions pass through."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.stderr.flush()
    terminal = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(terminal, 2)
        os.close(terminal)


def load_tensorflow() -> None:
    """Import the TensorFlow stack silently. Call it before importing a module that needs it."""
    with silenced():
        import tensorflow as tf
        import tf_agents  # noqa: F401

        tf.get_logger().setLevel("ERROR")
        tf.constant(0.0)  # The first op reports on the devices.
