"""Runs inside the environment under test, on any Python from 3.8: imports modules and loads libraries.

It writes a line of JSON before and after each one, so that whoever reads them can tell which one ended the process.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import sys
import traceback
from pathlib import Path


def main() -> None:
    """Load each item that the request file lists, and write its error, if any, to the answer file."""
    request, answer = map(Path, sys.argv[1:])
    del sys.argv[1:]  # A module may parse them as it is imported.
    with answer.open("w", encoding="utf-8", buffering=1) as lines:
        for kind, name in json.loads(request.read_text(encoding="utf-8")):
            lines.write(json.dumps({"starting": name}) + "\n")
            error = ""
            try:
                if kind == "library":
                    ctypes.CDLL(name)
                else:
                    importlib.import_module(name)
            except (Exception, SystemExit):
                error = traceback.format_exc(limit=-3)
            lines.write(json.dumps({"error": error}) + "\n")
        lines.write(json.dumps({"mapped": _mapped_files()}) + "\n")


def _mapped_files() -> list[str]:
    """Return the paths of the files that this process has mapped into memory. Only Linux tells them."""
    maps = Path("/proc/self/maps")
    if not maps.exists():
        return []
    rows = maps.read_text(errors="replace").splitlines()
    return sorted({row[row.index("/") :] for row in rows if "/" in row})


if __name__ == "__main__":
    main()
