"""Reads a saved model's safetensors file, which is named by its checksum."""

import json
import mmap
import re
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

ARRAY_FILE = re.compile(r"dvcos-[0-9a-f]{8}\.safetensors")
_KINDS_OF_NUMBER = {"F": "f", "I": "i", "U": "u"}


def map_arrays(path: Path) -> dict[str, np.ndarray]:
    """Checks the file against its name, and maps its arrays into memory.

    safetensors would copy them. Its file is a header's length, the JSON header, and the data. The
    file is opened once, so a save that removes it meanwhile does no harm.
    """
    with path.open("rb") as file:
        if _name_for(_checksum_of(file, 0)) != path.name:
            raise ValueError(f"{path.name} fails its checksum")
        # Copy-on-write arrays count as writable, so they fit the kernels that training compiled.
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    data = 8 + int.from_bytes(memory[:8], "little")

    def view(dtype: str, shape: list[int], data_offsets: list[int]) -> np.ndarray:
        number = f"<{_KINDS_OF_NUMBER[dtype[0]]}{int(dtype[1:]) // 8}"
        return np.ndarray(shape, number, memory, data + data_offsets[0])

    return {name: view(**entry) for name, entry in json.loads(memory[8:data]).items()}


def checksum(path: Path, so_far: int = 0) -> int:
    """Returns the file's CRC-32, continued from `so_far`."""
    with path.open("rb") as file:
        return _checksum_of(file, so_far)


def name_by_checksum(path: Path) -> str:
    return _name_for(checksum(path))


def _checksum_of(file: BinaryIO, so_far: int) -> int:
    while piece := file.read(1 << 20):
        so_far = zlib.crc32(piece, so_far)
    return so_far


def _name_for(crc: int) -> str:
    return f"dvcos-{crc:08x}.safetensors"
