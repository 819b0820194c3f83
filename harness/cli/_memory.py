"""Spares a short command the garbage collector's work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Turns the collector off. Records have no cycles, and scanning them takes a third of a large run."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
