"""Runs `dvcos export`."""

import json
from argparse import Namespace

from dvcos_jax import exporting


def export(options: Namespace) -> None:
    choice = {"task": options.task, "head": options.head}
    loader = exporting.export(options.model, options.out, options.to, **choice)
    if options.json:
        print(json.dumps({"out": options.out, "loader": loader}))
    else:
        print(f"Wrote {options.out}, which {loader} loads. Its README.md says what it gives.")
