"""The adapter to auditwheel: its policies, and its repair command."""

import json
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpuwheel.core import process
from gpuwheel.gpus.cuda import Version

_LEGACY_TAGS = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}


@dataclass(frozen=True)
class Policy:
    """What every system of one manylinux tag has."""

    glibc: Version
    machine: str
    versions: dict[str, list[str]]
    libraries: frozenset[str]
    missing_symbols: dict[str, list[str]]
    """By library, those that some systems lack although their version says nothing of it."""

    @property
    def name(self) -> str:
        return f"manylinux_{self.glibc[0]}_{self.glibc[1]}"

    def allows(self, symbol_version: str) -> bool:
        family, _, number = symbol_version.partition("_")
        if numbered := glibc_version(symbol_version):
            return numbered <= self.glibc
        return family not in self.versions or number in self.versions[family]

    def provides(self, library: str) -> bool:
        return library in self.libraries or library.startswith(("ld-linux", "ld64.so"))


def modern_tag(platform_tag: str) -> str:
    """Spell manylinux2014_x86_64 as manylinux_2_17_x86_64."""
    name, separator, machine = platform_tag.partition("_")
    return _LEGACY_TAGS.get(name, name) + separator + machine


def spellings_of(platform_tag: str) -> list[str]:
    """Return a tag, and the older name that it may have, which pip before 20.3 needs."""
    older = (platform_tag.replace(new, old) for old, new in _LEGACY_TAGS.items() if platform_tag.startswith(f"{new}_"))
    return [platform_tag, *older]


def _parse_tag(platform_tag: str) -> tuple[Version, str] | None:
    """Return a manylinux tag's glibc version and machine."""
    match = re.fullmatch(r"manylinux_(\d{1,2})_(\d{1,3})_(.+)", modern_tag(platform_tag))
    return ((int(match[1]), int(match[2])), match[3]) if match else None


def glibc_version(symbol_version: str) -> Version | None:
    match = re.fullmatch(r"GLIBC_(\d{1,2})\.(\d{1,3})(\.\d+)?", symbol_version)
    return (int(match[1]), int(match[2])) if match else None


def strictest_policy(platform_tags: Iterable[str]) -> Policy | None:
    """Return the policy of the oldest manylinux among some tags."""
    oldest = min(filter(None, map(_parse_tag, platform_tags)), default=None)
    return _policy_for(*oldest) if oldest else None


def _policy_for(glibc: Version, machine: str) -> Policy:
    """Return the policy of a glibc version. One that auditwheel lacks gets the next older one's libraries."""
    older = [policy for version, policy in _policies() if version <= glibc] or [_policies()[0][1]]
    rules = older[-1]
    versions = rules["symbol_versions"].get(machine, {})
    return Policy(glibc, machine, versions, frozenset(rules["lib_whitelist"]), rules["blacklist"])


def oldest_tag_allowing(symbol_versions: Iterable[str], machine: str) -> str | None:
    needed = list(symbol_versions)
    for version, policy in _policies():
        if machine in policy["symbol_versions"] and all(map(_policy_for(version, machine).allows, needed)):
            return str(policy["name"])
    return None


def repair(wheel: Path, out: Path, *, tag: str, exclude: Iterable[str], search: Iterable[Path], log: Path) -> Path:
    """Bundle the libraries that `tag` does not promise, from the `search` folders alone."""
    command: list[str | Path] = [sys.executable, "-m", "auditwheel", "repair", wheel, "--wheel-dir", out]
    command += [
        "--plat",
        tag if tag.endswith(platform.machine()) else "auto",  # It takes no other processor's tag by name.
        "--only-plat",
        "--zip-compression-level",
        "0",
        "--ldpaths",
        os.pathsep.join(map(str, search)),
    ]
    for name in exclude:
        command += ["--exclude", name]
    process.run(command, env=_environment_with_patchelf(), cwd=wheel.parent, log=log)
    return next(out.glob("*.whl"))


def set_rpath(file: Path, entries: Iterable[str], log: Path) -> None:
    # RPATH, unlike RUNPATH, wins over LD_LIBRARY_PATH and also serves the libraries that these load.
    value = ":".join(entries)
    env = _environment_with_patchelf()
    process.run(["patchelf", "--remove-rpath", file], env=env, log=log)
    if value:
        process.run(["patchelf", "--force-rpath", "--set-rpath", value, file], env=env, log=log)


def replace_needed(file: Path, old: str, new: str, log: Path) -> None:
    process.run(["patchelf", "--replace-needed", old, new, file], env=_environment_with_patchelf(), log=log)


def _environment_with_patchelf() -> dict[str, str]:
    """patchelf is installed beside gpuwheel, whose environment need not be activated."""
    env = process.clean_environment(also=["PYTHONPATH"])
    for scheme in (sysconfig.get_preferred_scheme("user"), sysconfig.get_default_scheme()):
        env = process.prepend_path(env, Path(sysconfig.get_path("scripts", scheme)))
    return env


@cache
def _policies() -> list[tuple[Version, Any]]:
    # Importing auditwheel's own reader takes longer than auditing most wheels.
    spec = find_spec("auditwheel")
    assert spec is not None
    assert spec.origin is not None
    file = Path(spec.origin).parent / "policy" / "manylinux-policy.json"
    named = ((_parse_tag(f"{policy['name']}_any"), policy) for policy in json.loads(file.read_bytes()))
    return sorted(((tag[0], policy) for tag, policy in named if tag), key=lambda pair: pair[0])
