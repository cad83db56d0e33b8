"""The node that runs JavaScript actions."""

import re
import shutil
from functools import cache

from gpuwheel.core import process
from gpuwheel.toolkits.programs import conda_program


@cache
def node_program(using: str) -> str:
    """Return the system's node if it is new enough and jobs can see it, or else conda-forge's."""
    wanted = max(int(re.sub(r"\D", "", using) or 0), 20)
    system = shutil.which("node", path="/usr/bin:/usr/local/bin")
    if system and int(process.capture([system, "--version"], env={})[1:].partition(".")[0]) >= wanted:
        return system
    return str(conda_program("nodejs", "node", str(wanted)))
