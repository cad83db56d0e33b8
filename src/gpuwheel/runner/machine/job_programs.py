"""Writes the few programs that gpuwheel puts on the PATH of jobs."""

import shlex
import site
import sys
from pathlib import Path

_SUDO = """#!/bin/sh
# The job is root already, or has no privileges to gain. Either way its commands run as they are.
while [ "${1#-}" != "$1" ]; do case $1 in -u|-g) shift;; esac; shift; done
env "$@" && exit
status=$?
[ -w /etc ] || echo "sudo: this job's system is read-only. --root gives every job one that it can change." >&2
exit $status
"""
# Only used where the PATH has no other, since its folder comes last.
_PYTHON = '#!/bin/sh\nexec python3 "$@"\n'


def write_job_programs(folder: Path, *, sandboxed: bool, with_docker: bool, like_github: bool) -> None:
    """Fill a new folder that comes first on the PATH of jobs, and its subfolder `fallback`, which comes last."""
    programs = {"fallback/python": _PYTHON}
    if sandboxed:
        programs["sudo"] = _SUDO
    if sandboxed or with_docker:
        programs["docker"] = Path(__file__).with_name("docker.sh").read_text()
    if not like_github:
        command = shlex.join([f"PYTHONUSERBASE={site.getuserbase()}", sys.executable, "-P", "-m", "gpuwheel"])
        programs["gpuwheel"] = f'#!/bin/sh\nexec env {command} "$@"\n'
    (folder / "fallback").mkdir(parents=True)
    for name, text in programs.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    if like_github:
        from gpuwheel.runner.machine.hosted import add_system_python

        add_system_python(folder)
