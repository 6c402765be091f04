"""Reads Parquet, a batch of rows at a time."""

import io
from collections.abc import Iterator
from typing import Any

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.data.files import File, check_bytes
from dvcos_jax.data.tables import Row, Table


def read(file: File) -> Table:
    records = _records(file)
    header = next(records)
    rows = (Row(f"{file.name}, row {number}", cells) for number, cells in enumerate(records, 1))
    return Table("parquet", file.name, header, rows)


def _records(file: File) -> Iterator[list[Any]]:
    """Yields the columns' names, and then each row."""
    import pyarrow.parquet

    with file.open() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(io.BytesIO(stream.read()) if file.live else stream)
            _check_sizes(file.name, table.metadata)
            yield table.schema_arrow.names
            for batch in table.iter_batches(1024):
                yield from map(list, zip(*map(_values, batch.columns), strict=True))
        except MemoryError:  # Arrow's is one of its own errors too, and the file is sound.
            raise
        except pyarrow.ArrowException as error:
            raise DvcosError(
                f"Cannot read {file.name} as Parquet: {error} Write it again, or name its `format`."
            ) from error


def _check_sizes(name: str, metadata: Any) -> None:
    """Refuses a column that the file's index shows to have too long a value, before it is read."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            where = f"{name}, column {column.path_in_schema!r}"
            check_bytes(column.total_uncompressed_size // max(column.num_values, 1), where)


def _values(column: Any) -> list[Any]:
    """Returns a column's values. Times that Python's own types cannot hold become text."""
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError):  # nanoseconds, or a year after 9999
        return list(column.cast(_with_times_as_text(column.type)).to_pylist())


def _with_times_as_text(kind: Any) -> Any:
    """Returns an Arrow type with a string in place of each time within it, at any depth."""
    import pyarrow as pa

    if pa.types.is_temporal(kind):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _with_times_as_text(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_times_as_text(kind.key_type), _with_times_as_text(kind.item_type))
    if pa.types.is_nested(kind):
        return pa.large_list(_with_times_as_text(kind.value_type))
    return kind
