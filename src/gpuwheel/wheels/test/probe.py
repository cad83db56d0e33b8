"""Runs inside the environment under test, on any Python from 3.8: imports modules and loads libraries."""

from __future__ import annotations

import ctypes
import importlib
import json
import sys
import traceback
from pathlib import Path


def main() -> None:
    request, answer = map(Path, sys.argv[1:])
    wanted = json.loads(request.read_text(encoding="utf-8"))
    errors: dict[str, dict[str, str]] = {"modules": {}, "libraries": {}}
    # Modules first: a package may prepare the ground for its libraries, as by importing torch.
    for kind, load in (("modules", importlib.import_module), ("libraries", ctypes.CDLL)):
        for name in wanted[kind]:
            try:
                load(name)
            except Exception:
                errors[kind][name] = traceback.format_exc(limit=-3)
    maps = Path("/proc/self/maps")
    lines = maps.read_text(errors="replace").splitlines() if maps.exists() else []
    mapped = sorted({line[line.index("/") :] for line in lines if "/" in line})
    answer.write_text(json.dumps({**errors, "mapped": mapped}), encoding="utf-8")


if __name__ == "__main__":
    main()
