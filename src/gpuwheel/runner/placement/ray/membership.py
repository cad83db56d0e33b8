"""Starts and stops this machine's node."""

import os
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError, UnavailableError
from gpuwheel.core.locks import is_locked, lock_open_file
from gpuwheel.core.resources import usable_cores
from gpuwheel.runner.machine.isolation import Isolation
from gpuwheel.runner.placement.ray.connection import fleet_folder, ray_settings, reachable, require_ray, token_file
from gpuwheel.runner.placement.ray.facts import NodeFacts
from gpuwheel.runner.request import RunRequest

_READY = "Ray runtime started"
_PATIENCE_SECONDS = 120
_OBJECT_STORE = 256 * 2**20  # Only logs and pieces of files pass through it.


def start(port: int, ip: str | None, cores: int | None, labels: Sequence[str]) -> str:
    """Start the head, and return its address."""
    require_ray()
    if not token_file().exists():
        _keep_token(secrets.token_hex(32))
    text = _launch(["--head", f"--port={port}", "--include-dashboard=false"], ip, cores, labels)
    found = re.search(r"Local node IP\W+([\d.]+|[0-9a-f:]+)", text)
    return f"{found[1] if found else ip or '127.0.0.1'}:{port}"


def join(address: str, token: Path | None, ip: str | None, cores: int | None, labels: Sequence[str]) -> None:
    require_ray()
    if token:
        _keep_token(token.read_text(encoding="utf-8-sig", errors="replace").strip())
    _launch([f"--address={reachable(address)}"], ip, cores, labels)


def stop() -> bool:
    """End this data folder's node, and no other Ray process of the machine. Say whether there was one."""
    pid = _node_process()
    if pid is None and is_locked(_log_file()):
        remedy = "Run `gpuwheel fleet stop` in the container in which it was started."
        raise UnavailableError("this data folder's node runs where its processes cannot be seen", remedy=remedy)
    if pid is None:
        return False
    with suppress(psutil.NoSuchProcess):
        members = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        members[0].terminate()
        for member in psutil.wait_procs(members, timeout=5)[1]:
            process.kill_tree(member.pid)
    return True


def _launch(arguments: Sequence[str], ip: str | None, cores: int | None, labels: Sequence[str]) -> str:
    if is_locked(_log_file()) or _node_process():
        raise InputError("this machine is a node already", remedy="Run `gpuwheel fleet stop` first.")
    for label in labels:
        if not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,50}[A-Za-z0-9])?", label, re.ASCII):
            raise InputError(f"{label!r} cannot be a label", remedy="Use letters, digits and hyphens.")
    if cores != 0:
        _require_sandbox()
    facts, log = NodeFacts.of_this_machine(), _log_file()
    cores = usable_cores() if cores is None else cores
    command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
    command += [*arguments, f"--num-cpus={cores}", f"--num-gpus={len(facts.hardware.devices)}"]
    command += [f"--object-store-memory={_OBJECT_STORE}", *([f"--node-ip-address={ip}"] if ip else [])]
    command.append("--labels=" + ",".join(f"{key}={value}" for key, value in facts.labels(labels).items()))
    env = {**os.environ, **ray_settings(), "PYTHONUNBUFFERED": "1", "RAY_COLOR_PREFIX": "0"}
    with log.open("wb") as stream:
        lock_open_file(stream.fileno())  # The node inherits the lock with its output, and holds it while it lives.
        child = process.start_detached(command, env=env, errors=stream, output=stream)
    (fleet_folder() / "node").write_text(_identify(child.pid))

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _READY not in (text := re.sub(r"\x1b\[[\d;]*m", "", log.read_text(errors="replace"))):
        if child.returncode is not None or time.monotonic() > deadline:
            stop()
            advice = "Every node needs the head's token, and its versions of Python and Ray."
            if "timed out during startup" in text:
                advice = "Ray allows its parts only seconds to start. Try again when this machine is less busy."
            raise GpuwheelError(
                "Ray did not start", detail=process.last_lines(text, 6), remedy=f"{advice} {log} has more."
            )
        time.sleep(0.2)
    return text


def _require_sandbox() -> None:
    """Otherwise the node would take jobs, and fail each."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            Isolation(RunRequest(scratch, ""), [], untrusted_scope="").prepare(Path(scratch, "bin"))
        except UnavailableError as error:
            error.remedy = "A node's jobs need one. Install bubblewrap, and allow it user namespaces."
            raise


def _log_file() -> Path:
    return fleet_folder() / "node.log"


def _node_process() -> int | None:
    """Return the id of the node's process, if it is one that can be signalled from here."""
    file = fleet_folder() / "node"
    recorded = file.read_text() if file.exists() else ""
    if not recorded:
        return None
    pid = int(recorded.partition(":")[0])
    return pid if _identify(pid) == recorded else None


def _identify(pid: int) -> str:
    """Return a process's id with its start time, since ids are used again. A process that has ended has no name."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if state == b"Z" else f"{pid}:{int(fields[18])}"


def _keep_token(token: str) -> None:
    token_file().touch(mode=0o600)
    token_file().write_text(token, encoding="utf-8")
