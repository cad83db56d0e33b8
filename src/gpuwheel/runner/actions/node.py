"""Finds the Node.js that runs JavaScript actions."""

import re
import shutil
from functools import cache

from gpuwheel.core import process
from gpuwheel.toolkits.programs import conda_program


@cache
def node_program(using: str, *, in_container: bool) -> str:
    """Return the system's node if it is new enough and the job can see it, or else conda-forge's."""
    major_version = max(int(re.sub(r"\D", "", using) or 0), 20)
    if not in_container and (system_node := shutil.which("node", path="/usr/bin:/usr/local/bin")):
        version = process.capture([system_node, "--version"], env={})[1:]  # It prints, for example, v20.11.0.
        if int(version.partition(".")[0]) >= major_version:
            return system_node
    return str(conda_program("nodejs", "node", str(major_version)))
