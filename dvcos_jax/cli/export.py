"""Runs `dvcos export`."""

import json
from argparse import Namespace

from dvcos_jax import exporting


def export(options: Namespace) -> None:
    choice = {"task": options.task, "head": options.head, "name": options.name}
    found = exporting.export(options.model, options.out, options.to, **choice)
    if options.json:
        print(
            json.dumps({"out": options.out, "wheel" if options.to == "wheel" else "loader": found})
        )
    elif options.to == "wheel":
        print(f"Wrote {found}. Install it with pip, and call its `predict` with a list of texts.")
    else:
        print(f"Wrote {options.out}, which {found} loads. Its README.md says what it gives.")
