"""Imports the heavy libraries sooner."""

import gc
from importlib import import_module
from types import ModuleType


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
