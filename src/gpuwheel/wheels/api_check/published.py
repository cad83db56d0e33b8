"""Gets baselines from a package index."""

import re
import sys
from pathlib import Path

from packaging.version import Version

from gpuwheel.core import process
from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.platforms import Python
from gpuwheel.toolkits.uv import ask_uv
from gpuwheel.wheels.api_check.wheels import Wheel
from gpuwheel.wheels.audit.sources import resolve


def download(requirement: str, downloads: Path) -> Wheel:
    """Download the wheel of a requirement such as `name==1.0`."""
    (source,) = resolve(requirement, downloads)
    return Wheel.open(source.path)


def last_published(wheel: Wheel, downloads: Path) -> Wheel | None:
    """Download the newest release of a wheel's package, or return None if the index has none.

    It prefers a release that is no newer than the wheel, so that a maintenance branch is compared with its own series.
    """
    # The name on the index may lack the toolkit's suffix, if that is new.
    for name in dict.fromkeys([wheel.name.project, wheel.project]):
        for bound in (f"<={Version(wheel.name.version).public}", ""):
            if pinned := _newest_release(name + bound, wheel.python or Python.running(), downloads):
                return download(pinned, downloads)
    return None


def _newest_release(requirement: str, python: Python, scratch: Path) -> str | None:
    """Return the newest release that fits a requirement, as `name==version`, or None if the index has none."""
    (scratch / "wanted.in").write_text(requirement, encoding="utf-8")
    arguments = ["pip", "compile", "wanted.in", "--no-deps", "--no-header", "--no-annotate", "--universal"]
    arguments += ["--only-binary", ":all:", "--python", sys.executable, "--python-version", python.version]
    try:
        answer = ask_uv(arguments, scratch)
    except process.CommandError as error:
        # An index that could not be asked must not pass for one without a release.
        words = " ".join(error.output.split())
        if "No solution found" in words and not re.search(r"\b40[13]\b|network was disabled|offline", words):
            return None
        raise UnavailableError(
            f"the index cannot be asked for {requirement}",
            detail=error.detail,
            remedy="Check the network and uv's index settings, or give a wheel with --against.",
        ) from error
    return answer.split()[0]
