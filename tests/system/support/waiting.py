"""Waiting for a condition, and the limit on how long a test may take."""

import contextlib
import signal
import threading
import time

import pytest

from .machine import PATIENCE, scaled

POLL_INTERVAL = scaled(0.005, 0.04)


def wait_for(condition, what, timeout=PATIENCE):
    """Poll until condition() is true, and return its value."""
    deadline = time.monotonic() + timeout
    while True:
        expired = time.monotonic() > deadline
        if value := condition():
            return value
        if expired:
            pytest.fail(f"waited {timeout} s in vain for {what}")
        time.sleep(POLL_INTERVAL)


@contextlib.contextmanager
def time_limit(seconds, unblock):
    """Fail the body after `seconds`.

    A thread that waits on a mount runs no signal handler, so if the alarm has no effect,
    another thread calls unblock().
    """
    def expire(*_):
        pytest.fail(f"exceeded the time limit of {seconds} s")

    last_resort = threading.Timer(seconds + 5, unblock)
    last_resort.daemon = True
    last_resort.start()
    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        last_resort.cancel()
