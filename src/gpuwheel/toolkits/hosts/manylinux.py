"""Reads auditwheel's manylinux policies, and runs auditwheel and patchelf."""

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
    """The libraries and symbol versions that every system of one manylinux tag has."""

    glibc: Version
    machine: str
    versions: dict[str, list[str]]  # The allowed numbers of each family of symbol versions, such as GLIBCXX.
    libraries: frozenset[str]
    missing_symbols: dict[str, list[str]]
    """For each library, the symbols that some systems do not have, whatever their symbol version says."""

    @property
    def name(self) -> str:
        return f"manylinux_{self.glibc[0]}_{self.glibc[1]}"

    def allows(self, symbol_version: str) -> bool:
        """Say whether a binary may use a symbol version, such as `GLIBC_2.17` or `GLIBCXX_3.4.19`."""
        family, _, number = symbol_version.partition("_")
        if numbered := glibc_version(symbol_version):
            return numbered <= self.glibc
        return family not in self.versions or number in self.versions[family]

    def provides(self, library: str) -> bool:
        """Say whether every such system has a library, so that a wheel need not bundle it."""
        return library in self.libraries or library.startswith(("ld-linux", "ld64.so"))


def modern_tag(platform_tag: str) -> str:
    """Return a tag in the spelling of PEP 600: manylinux2014_x86_64 becomes manylinux_2_17_x86_64."""
    name, separator, machine = platform_tag.partition("_")
    return _LEGACY_TAGS.get(name, name) + separator + machine


def spellings_of(platform_tag: str) -> list[str]:
    """Return a tag, and the older name that it may have, which pip before 20.3 needs."""
    spellings = [platform_tag]
    for legacy, modern in _LEGACY_TAGS.items():
        if platform_tag.startswith(f"{modern}_"):
            spellings.append(platform_tag.replace(modern, legacy))
    return spellings


def _parse_tag(platform_tag: str) -> tuple[Version, str] | None:
    """Return a manylinux tag's glibc version and machine, or None for any other tag."""
    match = re.fullmatch(r"manylinux_(\d{1,2})_(\d{1,3})_(.+)", modern_tag(platform_tag))
    if match is None:
        return None
    glibc = (int(match[1]), int(match[2]))
    return glibc, match[3]


def glibc_version(symbol_version: str) -> Version | None:
    """Return the major and minor number of a symbol version such as `GLIBC_2.17`, or None if it is not glibc's."""
    match = re.fullmatch(r"GLIBC_(\d{1,2})\.(\d{1,3})(\.\d+)?", symbol_version)
    if match is None:
        return None
    return int(match[1]), int(match[2])


def strictest_policy(platform_tags: Iterable[str]) -> Policy | None:
    """Return the policy of the oldest manylinux among some tags, or None if none of them is a manylinux tag."""
    parsed_tags = []
    for tag in platform_tags:
        if parsed := _parse_tag(tag):
            parsed_tags.append(parsed)
    if not parsed_tags:
        return None
    glibc, machine = min(parsed_tags)
    return _policy_for(glibc, machine)


def _policy_for(glibc: Version, machine: str) -> Policy:
    """Return the policy of a glibc version. If auditwheel has none for it, the next older one's rules apply."""
    policies = _policies()
    _, rules = policies[0]
    for version, policy in policies:
        if version <= glibc:
            rules = policy

    versions = rules["symbol_versions"].get(machine, {})
    return Policy(glibc, machine, versions, frozenset(rules["lib_whitelist"]), rules["blacklist"])


def oldest_tag_allowing(symbol_versions: Iterable[str], machine: str) -> str | None:
    """Return the name of the oldest manylinux policy that allows all these symbol versions, if there is one."""
    needed = list(symbol_versions)
    for version, policy in _policies():
        if machine in policy["symbol_versions"] and all(map(_policy_for(version, machine).allows, needed)):
            return str(policy["name"])
    return None


def repair(wheel: Path, out: Path, *, tag: str, exclude: Iterable[str], search: Iterable[Path], log: Path) -> Path:
    """Run `auditwheel repair`, and return the wheel that it has written to `out`.

    It bundles the libraries that `tag` does not promise, and takes them from the `search` folders alone.
    """
    if not tag.endswith(platform.machine()):
        tag = "auto"  # auditwheel does not accept another processor's tag by name.

    command: list[str | Path] = [sys.executable, "-m", "auditwheel", "repair", wheel, "--wheel-dir", out]
    command += ["--plat", tag, "--only-plat", "--zip-compression-level", "0"]
    command += ["--ldpaths", os.pathsep.join(map(str, search))]
    for name in exclude:
        command += ["--exclude", name]
    process.run(command, env=_environment_with_patchelf(), cwd=wheel.parent, log=log)
    return next(out.glob("*.whl"))


def set_rpath(file: Path, entries: Iterable[str], log: Path) -> None:
    """Replace the library search path of an ELF file. Without entries, remove it."""
    # RPATH, unlike RUNPATH, wins over LD_LIBRARY_PATH and also serves the libraries that these load.
    value = ":".join(entries)
    env = _environment_with_patchelf()
    process.run(["patchelf", "--remove-rpath", file], env=env, log=log)
    if value:
        process.run(["patchelf", "--force-rpath", "--set-rpath", value, file], env=env, log=log)


def replace_needed(file: Path, old: str, new: str, log: Path) -> None:
    """Make an ELF file link the library `new` in place of `old`."""
    process.run(["patchelf", "--replace-needed", old, new, file], env=_environment_with_patchelf(), log=log)


def _environment_with_patchelf() -> dict[str, str]:
    """Return variables whose PATH has patchelf. It is installed beside gpuwheel, whose venv may not be activated."""
    env = process.clean_environment(also=["PYTHONPATH"])
    for scheme in (sysconfig.get_preferred_scheme("user"), sysconfig.get_default_scheme()):
        env = process.prepend_path(env, Path(sysconfig.get_path("scripts", scheme)))
    return env


@cache
def _policies() -> list[tuple[Version, dict[str, Any]]]:
    """Return the entries of auditwheel's policy file, each with its glibc version, oldest first."""
    # Importing auditwheel's own reader takes longer than auditing most wheels.
    spec = find_spec("auditwheel")
    assert spec is not None
    assert spec.origin is not None
    file = Path(spec.origin).parent / "policy" / "manylinux-policy.json"

    policies = []
    for policy in json.loads(file.read_bytes()):
        if parsed := _parse_tag(f"{policy['name']}_any"):
            glibc, _ = parsed
            policies.append((glibc, policy))
    return sorted(policies, key=lambda pair: pair[0])
