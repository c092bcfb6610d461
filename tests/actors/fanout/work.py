"""Functions for workers. Tests and workers signal to each other through files."""

import os
import time
from pathlib import Path

PATIENCE_SECONDS = 30
WARM_UP = 600
"""After so many quick items, batches are large."""


def await_file(path):
    until = time.monotonic() + PATIENCE_SECONDS
    while not os.path.exists(path):
        if time.monotonic() > until:
            raise TimeoutError(f"{path} never appeared")
        time.sleep(0.002)


def hold(begun, release):
    Path(begun).touch()
    await_file(release)
    return "released"


def note(log, entry):
    with open(log, "a") as file:
        file.write(f"{entry}\n")


def noted(log):
    return Path(log).read_text().split()


def identity(item):
    return item


def pid(_item=None):
    return os.getpid()


class Picky(Exception):
    """Plain pickle cannot load it, since its constructor's parameters differ from `args`."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail(kind, *arguments):
    raise kind(*arguments)
