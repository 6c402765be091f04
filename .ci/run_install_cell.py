"""Runs the notebooks' install cell in a real kernel, over Colab's versions of the packages.

`.ci/installs` calls this with a git address for `REPOSITORY`. It fails if the cell replaces a
package that Colab needs, if that kernel cannot then import both halves, or if a second run of the
cell installs anything.
"""

import json
import sys
from importlib import invalidate_caches, metadata
from pathlib import Path

from jupyter_client.manager import run_kernel

NOTEBOOK = Path(__file__).parents[1] / "experiments" / "notebooks" / "multitask_bert.ipynb"
# Colab has imported these by the time that a user runs a cell, or the user may well have.
IMPORTED = ("matplotlib", "numpy", "pandas", "psutil")
KEPT = ("jax", "jaxlib", *IMPORTED)


def install_cell(address: str) -> str:
    """Returns the notebook's first code cell, with `REPOSITORY` set as a user would set it."""
    cells = json.loads(NOTEBOOK.read_text("utf-8"))["cells"]
    source = next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    return source.replace('REPOSITORY = ""', f"REPOSITORY = {address!r}")


def kept_versions() -> dict[str, str]:
    invalidate_caches()
    return {name: metadata.version(name) for name in KEPT}


def main(address: str) -> None:
    before = kept_versions()
    with run_kernel() as kernel:

        def run(code: str) -> str:
            """Runs code in the kernel, and returns what it printed."""
            messages = []
            reply = kernel.execute_interactive(code, timeout=600, output_hook=messages.append)
            assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
            return "".join(message["content"].get("text", "") for message in messages)

        run(f"import {', '.join(IMPORTED)}")
        run(install_cell(address))
        after = kept_versions()
        assert after == before, f"The cell changed {before} to {after}."
        run("from dvcos_jax import DocClassifier\nfrom dvcos_jax.multitask import train")
        again = run(install_cell(address))
        assert "already installed" in again, f"The second run printed: {again}"
    print(f"The install cell kept {after}.")


if __name__ == "__main__":
    main(sys.argv[1])
