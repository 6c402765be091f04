"""Imports the heavy libraries sooner."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

_OBJECTS_BETWEEN_SEARCHES = 100_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Makes Python search for garbage less often, for a whole command.

    Importing JAX and compiling a kernel make millions of objects, and each search visits them all.
    """
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_SEARCHES, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def import_quickly(name: str) -> ModuleType:
    """Imports a module with the garbage collector paused.

    A large library creates many objects as it is imported, and almost no garbage. Searching them
    for garbage would take a fifth of the import's time.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if enabled:
            gc.enable()
