import pytest

from dvcos_jax.data.columns import Layout
from dvcos_jax.data.corpus import read_labelled


@pytest.fixture
def read(tmp_path):
    """Writes a file, unless the content is `None`, and reads it as a corpus."""

    def read(content, name="a.csv", **layout):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled([str(tmp_path / name)], Layout(**layout), "are kept")

    return read
