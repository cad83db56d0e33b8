"""Lets a job be root in a copy-on-write view of this machine, which is thrown away when the job ends.

Two sandboxes are nested. The outer one is the usual sandbox, and runs fuse-overlayfs over its own root, so the overlay
can show and change nothing that the usual sandbox could not. The inner one has the overlay as its root, and runs the
job. The kernel's own overlay would not do, since it lets no ordinary user change a file that belongs to root.
"""

import os
import platform
import shlex
import stat
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpuwheel.toolkits.programs import conda_program
from gpuwheel.toolkits.uv import uv_program

# Version 1.16 never answers a statx call for a symbolic link, and whatever made the call hangs.
_OVERLAY_VERSION = "1.15"
# Both lie below /dev, which the inner sandbox covers, so that the job cannot reach them.
_CHANGES = "/dev/gpuwheel-changes"
_OVERLAY = "/dev/gpuwheel-system"

# These count only for the files that the user owns. Without CAP_SYS_ADMIN, the job cannot undo a mount.
_CAPABILITIES = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SYS_CHROOT")
_SETTINGS = {
    # apt would download as the user _apt, and the sandbox has no user but root.
    "etc/apt/apt.conf.d/99gpuwheel": 'APT::Sandbox::User "root";\nAPT::Get::Assume-Yes "true";\n',
    "etc/dpkg/dpkg.cfg.d/gpuwheel": "force-unsafe-io\nforce-confnew\n",
}
VARIABLES = {"DEBIAN_FRONTEND": "noninteractive", "PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore"}
"""With these and the settings above, nothing stops to ask, as on GitHub's runners."""

# Where package managers keep locks and logs that only root may read, and how many levels down.
_PRIVATE_PLACES = {"/etc": 2, "/var": 4}
# For each processor: its number in linux/audit.h, and the numbers of chown and its variants.
_CHOWN_CALLS = {"x86_64": (0xC000003E, (92, 93, 94, 260)), "aarch64": (0xC00000B7, (54, 55))}


def why_unavailable() -> str:
    """Return the reason why jobs cannot be root on this machine, or "" if they can."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "that needs /dev/fuse, which Docker gives a container with --device /dev/fuse"
    if platform.machine() not in _CHOWN_CALLS:
        return f"that is not supported on {platform.machine()}"
    return ""


def command_in_system(
    sandbox: Sequence[str], own_mounts: Sequence[str], changes: Path, command: Sequence[str]
) -> list[str]:
    """Return the command line that runs `command` as root in a throwaway system.

    `sandbox` is bubblewrap with the usual sandbox's options. `own_mounts` are the options for what the job is to write
    to directly, such as its workspace. All else that it writes goes into the new folder `changes`.
    """
    overlay_program = conda_program("fuse-overlayfs", "fuse-overlayfs", _OVERLAY_VERSION)
    _prepare_changes(changes)
    options = f"lowerdir=/,upperdir={_CHANGES}/upper,workdir={_CHANGES}/work,squash_to_root,noacl,fsync=0"
    mount = shlex.join([str(overlay_program), "-o", options, _OVERLAY])

    inner = [sandbox[0], "--unshare-pid", "--die-with-parent", "--as-pid-1", "--seccomp", "3", "--cap-drop", "ALL"]
    for capability in _CAPABILITIES:
        inner += ["--cap-add", capability]
    inner += ["--bind", _OVERLAY, "/", "--dev", "/dev", "--proc", "/proc", "--ro-bind", "/sys", "/sys", *own_mounts]
    script = f"{mount} 2>{_CHANGES}/log || {{ cat {_CHANGES}/log; exit 1; }}; "
    script += f'exec "$@" 3<{_CHANGES}/filter'

    outer = [*sandbox, "--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL", "--dir", _OVERLAY]
    outer += ["--bind", str(changes), _CHANGES, "--dev-bind", "/dev/fuse", "/dev/fuse"]
    return [*outer, "--chdir", "/", "/bin/sh", "-c", script, "sh", *inner, "--chdir", "/", *command]


def command_that_adds_pip() -> list[str]:
    """Return the command that gives the system's Python its pip, which a distribution may have left out."""
    install = shlex.join([uv_program(), "pip", "install", "--quiet", "--break-system-packages", "--python=python3"])
    # The Python of --like-github is read-only, so its pip goes into the job's home.
    attempts = ["python3 -c 'import pip' 2>/dev/null", f"{install} pip 2>/dev/null", f"{install} --prefix ~/.local pip"]
    return ["/bin/sh", "-c", " || ".join(attempts)]


def _prepare_changes(changes: Path) -> None:
    """Fill the overlay's upper folder with what has to differ from the host from the start."""
    upper = changes / "upper"
    (changes / "work").mkdir(parents=True)
    (changes / "filter").write_bytes(_filter_that_skips_chown())
    # The overlay would wait for itself if it looked into /dev, where it is mounted.
    blanks = [Path("/dev"), Path("/proc"), Path("/sys")]
    for place, levels in _PRIVATE_PLACES.items():
        blanks += _unreadable_below(place, levels)
    for path in blanks:
        blank = upper / path.relative_to("/")
        file = blank
        if path.is_dir():
            file = blank / ".wh..wh..opq"  # A file of this name makes a folder hide what the host has in it.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()

    for name, text in _SETTINGS.items():
        if Path("/", name).parent.is_dir():
            (upper / name).parent.mkdir(parents=True, exist_ok=True)
            (upper / name).write_text(text)


def _unreadable_below(folder: str, levels: int) -> Iterator[Path]:
    """Yield the files and folders that the overlay could not copy. The job gets empty ones in their place."""
    if sys.platform == "win32":  # Jobs never run there, and it has no user ids.
        return
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() or entry.path in ("/var/tmp", "/var/lib/dpkg/info"):
                continue
            status = entry.stat()
            if status.st_uid != os.getuid() and not status.st_mode & stat.S_IROTH:
                yield Path(entry.path)
            elif levels > 1 and entry.is_dir():
                yield from _unreadable_below(entry.path, levels - 1)


def _filter_that_skips_chown() -> bytes:
    """Return a seccomp program under which chown succeeds and does nothing.

    The sandbox has one user and one group, so a package that gives a file to another would fail to install.
    """
    processor, calls = _CHOWN_CALLS[platform.machine()]
    load, jump_if_equal, finish = 0x20, 0x15, 0x06
    allow, return_zero = 0x7FFF0000, 0x00050000
    # Each instruction is its code, how many to skip if true, how many if false, and its argument.
    program = [(load, 0, 0, 4), (jump_if_equal, 0, len(calls) + 1, processor), (load, 0, 0, 0)]
    for index, call in enumerate(calls):
        program.append((jump_if_equal, len(calls) - index, 0, call))
    program += [(finish, 0, 0, allow), (finish, 0, 0, return_zero)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
