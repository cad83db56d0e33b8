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
_TIMEOUT_SECONDS = 120
_OBJECT_STORE = 256 * 2**20  # Only logs and pieces of files pass through it.


def start(port: int, ip: str | None, cores: int | None, labels: Sequence[str]) -> str:
    """Start a new fleet with this machine as its head node, and return its address."""
    require_ray()
    if not token_file().exists():
        _save_token(secrets.token_hex(32))
    text = _launch(["--head", f"--port={port}", "--include-dashboard=false"], ip, cores, labels)
    if match := re.search(r"Local node IP\W+([\d.]+|[0-9a-f:]+)", text):
        return f"{match[1]}:{port}"
    return f"{ip or '127.0.0.1'}:{port}"


def join(address: str, token: Path | None, ip: str | None, cores: int | None, labels: Sequence[str]) -> None:
    """Make this machine a node of the fleet at `address`. `token` is a file with the head's token."""
    require_ray()
    if token:
        _save_token(token.read_text(encoding="utf-8-sig", errors="replace").strip())
    _launch([f"--address={reachable(address)}"], ip, cores, labels)


def stop() -> bool:
    """Stop this data folder's node, and no other Ray process of the machine. Returns whether there was one."""
    pid = _node_process()
    if pid is None and is_locked(_log_file()):
        remedy = "Run `gpuwheel fleet stop` in the container in which it was started."
        raise UnavailableError("this data folder's node runs where its processes cannot be seen", remedy=remedy)
    if pid is None:
        return False
    with suppress(psutil.NoSuchProcess):
        node = psutil.Process(pid)
        members = [node, *node.children(recursive=True)]
        node.terminate()
        _, survivors = psutil.wait_procs(members, timeout=5)
        for member in survivors:
            process.kill_tree(member.pid)
    return True


def _launch(arguments: Sequence[str], ip: str | None, cores: int | None, labels: Sequence[str]) -> str:
    """Start a Ray node in the background with further `arguments`, and return its output once it is ready."""
    if is_locked(_log_file()) or _node_process():
        raise InputError("this machine is a node already", remedy="Run `gpuwheel fleet stop` first.")
    for label in labels:
        if not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,50}[A-Za-z0-9])?", label, re.ASCII):
            raise InputError(f"{label!r} cannot be a label", remedy="Use letters, digits and hyphens.")
    if cores != 0:
        _require_sandbox()

    facts = NodeFacts.of_this_machine()
    if cores is None:
        cores = usable_cores()
    command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
    command += [*arguments, f"--num-cpus={cores}", f"--num-gpus={len(facts.hardware.devices)}"]
    command.append(f"--object-store-memory={_OBJECT_STORE}")
    if ip:
        command.append(f"--node-ip-address={ip}")
    command.append("--labels=" + ",".join(f"{key}={value}" for key, value in facts.labels(labels).items()))

    log = _log_file()
    env = {**os.environ, **ray_settings(), "PYTHONUNBUFFERED": "1", "RAY_COLOR_PREFIX": "0"}
    with log.open("wb") as stream:
        lock_open_file(stream.fileno())  # The node inherits the lock with its output, and holds it while it lives.
        child = process.start_detached(command, env=env, errors=stream, output=stream)
    (fleet_folder() / "node").write_text(_process_identity(child.pid))

    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        text = re.sub(r"\x1b\[[\d;]*m", "", log.read_text(errors="replace"))
        if _READY in text:
            return text
        if child.returncode is not None or time.monotonic() > deadline:
            stop()
            raise _startup_error(text, log)
        time.sleep(0.2)


def _startup_error(output: str, log: Path) -> GpuwheelError:
    """Return the error for a node that did not start, with advice that fits its output."""
    advice = "Every node needs the head's token, and its versions of Python and Ray."
    if "timed out during startup" in output:
        advice = "Ray allows its parts only seconds to start. Try again when this machine is less busy."
    return GpuwheelError("Ray did not start", detail=process.last_lines(output, 6), remedy=f"{advice} {log} has more.")


def _require_sandbox() -> None:
    """Fail if this machine has no sandbox. Otherwise the node would take jobs and fail every one of them."""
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
    if not file.exists():
        return None
    recorded = file.read_text()
    if not recorded:
        return None
    pid = int(recorded.partition(":")[0])
    if _process_identity(pid) != recorded:
        return None
    return pid


def _process_identity(pid: int) -> str:
    """Return `PID:START_TIME` for a live process, or "". The start time is there because ids are reused."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    if state == b"Z":  # A zombie has ended.
        return ""
    start_time = int(fields[18])
    return f"{pid}:{start_time}"


def _save_token(token: str) -> None:
    token_file().touch(mode=0o600)
    token_file().write_text(token, encoding="utf-8")
