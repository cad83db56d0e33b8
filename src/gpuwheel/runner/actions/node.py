"""The node that runs JavaScript actions."""

import re
import shutil
from functools import cache

from gpuwheel.core import process
from gpuwheel.toolkits.programs import conda_program


@cache
def node_program(using: str, *, in_container: bool) -> str:
    """Return the system's node if it is new enough and the job can see it, or else conda-forge's."""
    wanted = max(int(re.sub(r"\D", "", using) or 0), 20)
    system = None if in_container else shutil.which("node", path="/usr/bin:/usr/local/bin")
    if system and int(process.capture([system, "--version"], env={})[1:].partition(".")[0]) >= wanted:
        return system
    return str(conda_program("nodejs", "node", str(wanted)))
