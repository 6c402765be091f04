"""Installs dvcos_jax into a notebook's running kernel, with no restart.

Each notebook's first cell finds this file in a clone, or fetches it by git, and calls `install`.
It runs before anything is installed, so it imports only the standard library.
"""

import importlib
import json
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path


def install(repository: str = "") -> None:
    """Installs from a git address if there is one, or else this clone if no copy is installed."""
    address, origin = repository.strip().removeprefix("git+"), installed_from()
    if address and without_login(address) != without_login(origin or ""):
        pip_install(f"git+{address}")
        if without_login(address) != without_login(installed_from() or ""):
            # pip keeps a copy from elsewhere if that has the same version number.
            pip_install("--force-reinstall", "--no-deps", f"git+{address}")
    elif origin:
        print(f"dvcos_jax is already installed, from {without_login(origin)}")
    else:
        pip_install("--editable", str(Path(__file__).resolve().parents[2]))


def installed_from() -> str | None:
    """Returns the address that pip installed dvcos_jax from, or None if it is not installed."""
    try:
        origin = json.loads(metadata.distribution("dvcos-jax").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    revision = origin.get("vcs_info", {}).get("requested_revision")
    return origin.get("url", "a package") + (f"@{revision}" if revision else "")


def without_login(address: str) -> str:
    """Drops a user name and token from an address, as pip does when it records one."""
    return re.sub(r"//[^/]*@", "//", address)


def versions_to_keep() -> str:
    """Lists the packages that pip must not replace, as the text of a constraints file.

    A GPU's or TPU's plugin works only with the JAX that it was installed with, and a package that
    this kernel has imported cannot change without a restart.
    """
    owners = metadata.packages_distributions()
    imported = {name for module in owners.keys() & sys.modules.keys() for name in owners[module]}
    everything = {name for names in owners.values() for name in names if name}
    accelerated = re.compile(r"jax|jaxlib|numpy|jax[-_](cuda|rocm).*|libtpu.*|nvidia[-_].*")
    kept = {name for name in everything if name in imported or accelerated.fullmatch(name)}
    kept -= {"dvcos-jax", "dvcos_jax"}
    return "".join(f"{name}=={metadata.version(name)}\n" for name in sorted(kept))


def pip_install(*arguments: str) -> None:
    """Installs around the versions to keep, and lets this kernel import what was installed."""
    print(f"Installing {without_login(arguments[-1])}")
    with tempfile.TemporaryDirectory() as scratch:
        constraints = Path(scratch, "constraints.txt")
        constraints.write_text(versions_to_keep())
        command = [sys.executable, "-m", "pip", "install", "--constraint", str(constraints)]
        pip = subprocess.run(
            [*command, *arguments], capture_output=True, text=True, errors="replace"
        )
    if pip.returncode:
        raise RuntimeError(
            f"pip failed:\n{pip.stdout[-2000:]}{pip.stderr}\n"
            "This cell never replaces JAX, NumPy or a package that is already imported. If pip "
            "names a conflict, restart the kernel and run this cell first. If the conflict stays, "
            f"`%pip install '{without_login(arguments[-1])}'` may replace them; then restart again."
        )
    # Python reads the folders that pip adds to its path only as it starts, so ask a new process.
    ask = [sys.executable, "-P", "-c", "import json, sys; print(json.dumps(sys.path))"]
    sys.path += [path for path in json.loads(subprocess.check_output(ask)) if path not in sys.path]
    importlib.invalidate_caches()
    if hasattr(sys.modules.get("dvcos_jax"), "__version__"):
        print("This kernel has imported another copy of dvcos_jax. Restart it to use the new one.")
    else:
        # An earlier import may have taken a clone named dvcos_jax for an empty package.
        sys.modules.pop("dvcos_jax", None)
