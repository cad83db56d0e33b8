"""Checks that a wheel's tags tell the truth about its binaries."""

import re
from collections.abc import Iterable, Iterator, Sequence

from packaging.tags import Tag, parse_tag

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import Version, dotted
from gpuwheel.toolkits.hosts import HOSTS, manylinux
from gpuwheel.wheels.audit.findings import Finding, FindingCode
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary, HostCode
from gpuwheel.wheels.formats.wheels import WheelMetadata, WheelName
from gpuwheel.wheels.frameworks import is_framework_library

_MACHINES = {
    "amd64": ["x86_64"],
    "arm64": ["aarch64"],
    "universal2": ["x86_64", "aarch64"],
    "win32": ["i686"],
}
_PLATFORM = re.compile(r"(?P<system>[a-z]+)(?:_\d+_\d+)?_(?P<machine>.+)")
_SHARED_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dll|pyd|dylib)", re.IGNORECASE)
_EXTENSION = re.compile(r".*\.(?:cpython-|cp)(3\d+t?)-[\w-]+\.(?:so|pyd)", re.IGNORECASE)
_VERSIONED_PYTHON_DLL = re.compile(r"python3\d+t?\.dll", re.IGNORECASE)


def check_tags(contents: Contents, wheel: WheelMetadata, name: WheelName) -> Iterator[Finding]:
    natives = [(binary, binary.host) for binary in contents.binaries if binary.host]
    yield from _check_wheel_file(wheel, name)
    yield from _check_python([binary for binary, _ in natives], name)
    for platform in name.platforms:
        yield from _check_machine(natives, manylinux.modern_tag(platform))

    if policy := manylinux.strictest_policy(name.platforms):
        yield from check_symbol_versions(contents.binaries, policy)
    stable_from = min((_python_minor(tag) for tag in name.tags if tag.abi == "abi3"), default=None)
    if stable_from is not None:
        admitted = (minor for minor in range(stable_from, 30) if wheel.requires_python.contains(f"3.{minor}.99"))
        stable_from = next(admitted, stable_from)
    for binary, host in natives:
        # A module for one Python is judged by its name, above.
        if stable_from is not None and not _EXTENSION.fullmatch(binary.name):
            yield from _check_abi3(binary, host, stable_from)
        yield from _check_other_systems(binary, host, name.platforms)


def check_symbol_versions(binaries: Sequence[Binary], policy: manylinux.Policy) -> Iterator[Finding]:
    bundled = {binary.host.soname or binary.name for binary in binaries if binary.host}
    for binary in binaries:
        if binary.host and binary.format == "elf" and policy.machine in binary.host.machines:
            yield from _check_versions_of(binary, binary.host, policy, bundled)
            yield from _check_missing_symbols(binary, binary.host, policy, bundled)


def glibc_floor(contents: Contents) -> Version | None:
    """Return the oldest glibc that both the tags and the binaries allow."""
    platforms = contents.wheel.name.platforms if contents.wheel and contents.wheel.name else []
    policy = manylinux.strictest_policy(platforms)
    hosts = [binary.host for binary in contents.binaries if binary.host]
    needed = [manylinux.glibc_version(each) for host in hosts for names in host.versions.values() for each in names]
    return max(filter(None, [policy.glibc if policy else None, *needed]), default=None)


def _check_wheel_file(wheel: WheelMetadata, name: WheelName) -> Iterator[Finding]:
    if wheel.wheel is None:
        return
    lines = [str(line).strip() for line in wheel.wheel.get_all("Tag", [])]
    # Each dot multiplies the tags that a line stands for.
    stated = _spelt(
        tag for line in lines if re.fullmatch(r"(\w+(\.\w+){0,9}(-|$)){3}", line) for tag in parse_tag(line.rstrip("-"))
    )
    named = _spelt(name.tags)
    if stated != named:
        yield Finding(
            "tag-wheel-file",
            "warning" if stated & named else "error",
            f"its name says {some_of(sorted(named))}, but WHEEL says {some_of(sorted(stated)) or 'no tag'}",
            remedy="Retag it with `wheel tags` or auditwheel, and not by renaming.",
        )


def _spelt(tags: Iterable[Tag]) -> set[str]:
    return {f"{tag.interpreter}-{tag.abi}-{manylinux.modern_tag(tag.platform)}" for tag in tags}


def _check_machine(natives: list[tuple[Binary, HostCode]], platform: str) -> Iterator[Finding]:
    libraries = [(binary, host) for binary, host in natives if _SHARED_LIBRARY.fullmatch(binary.name)]
    remedy = "Tag the wheel for the platform that it was built for."
    if platform == "any":
        # Libraries for several systems mean that the package chooses at run time.
        if len({binary.format for binary, _ in libraries}) == 1:
            binary, host = libraries[0]
            message = f"is for {_platform_of(binary, host)}, but the tag `any` installs it everywhere"
            yield Finding("tag-machine", "error", message, binary.path, remedy)
        return

    match = _PLATFORM.fullmatch(platform.replace("win32", "win_win32"))
    wanted_format = _format_of_tag(match["system"]) if match else None
    if not match or not wanted_format:
        return
    wanted = set(_MACHINES.get(match["machine"], [match["machine"]]))
    judged = libraries or natives
    misfits = [
        (each, host) for each, host in judged if each.format != wanted_format or not wanted <= set(host.machines)
    ]
    fitting = {each.name for each, host in judged if each.format == wanted_format and wanted <= set(host.machines)}
    for binary, host in misfits:
        is_essential = not fitting or ((binary.vendors or _is_extension(binary)) and binary.name not in fitting)
        message = f"is for {_platform_of(binary, host)}, but the wheel is tagged {platform}"
        yield Finding("tag-machine", "error" if is_essential else "warning", message, binary.path, remedy)


def _format_of_tag(tag_name: str) -> str | None:
    """Return the binary format of the system whose platform tags begin with a word."""
    for system in HOSTS.values():
        if tag_name in system.tag_names:
            return system.binary_format
    return None


def _platform_of(binary: Binary, host: HostCode) -> str:
    system = next(each for each in HOSTS.values() if each.binary_format == binary.format)
    return f"{system.title} on {' and '.join(host.machines)}"


def _is_extension(binary: Binary) -> bool:
    return bool(_EXTENSION.fullmatch(binary.name)) or binary.is_extension


def _check_versions_of(
    binary: Binary, host: HostCode, policy: manylinux.Policy, bundled: set[str]
) -> Iterator[Finding]:
    needed = {
        version: library
        for library, versions in host.versions.items()
        if library not in bundled and policy.provides(library)
        for version in versions
    }
    too_new: dict[FindingCode, list[str]] = {}
    for version in sorted(needed, key=_numbers, reverse=True):
        if not policy.allows(version):
            too_new.setdefault("tag-glibc" if version.startswith("GLIBC_") else "tag-libstdcxx", []).append(version)

    for code, versions in too_new.items():
        library = needed[versions[0]]
        message = f"needs {some_of(versions)} of {some_of(needed[version] for version in versions)}"
        if symbols := [symbol[:60] for symbol, version in host.imports.items() if version == versions[0]]:
            message += f", for {some_of(symbols, 2)}"
        message += f"; {policy.name} does not promise that"
        remedy = "Build against an older sysroot" if code == "tag-glibc" else f"Link {_short(library)} statically"
        if truthful := manylinux.oldest_tag_allowing(needed, policy.machine):
            remedy += f", or tag it {truthful}"
        yield Finding(code, "error", message, binary.path, remedy + ".")


def _check_missing_symbols(
    binary: Binary, host: HostCode, policy: manylinux.Policy, bundled: set[str]
) -> Iterator[Finding]:
    for library, missing in policy.missing_symbols.items():
        used = [symbol for symbol in missing if symbol in host.imports]
        if used and library in host.needed and library not in bundled:
            message = f"needs {some_of(used)} of {library}; {policy.name} does not promise that"
            if library.startswith("libz."):
                yield Finding("tag-libstdcxx", "error", message, binary.path, "Link libz statically.")
            else:
                yield Finding("tag-glibc", "error", message, binary.path, "Do without, or tag it manylinux_2_24.")


def _short(library: str) -> str:
    return library.partition(".so")[0]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,6}", version)]


def _check_other_systems(binary: Binary, host: HostCode, platforms: list[str]) -> Iterator[Finding]:
    if all(platform.startswith("musllinux") for platform in platforms) and "libc.so.6" in host.needed:
        message = "needs glibc, but the wheel is tagged for musl"
        yield Finding("tag-glibc", "error", message, binary.path, "Tag it manylinux, or build against musl.")
    for platform in platforms:
        if match := re.fullmatch(r"macosx_(\d{1,2})_(\d{1,2})_.+", platform):
            yield from _check_macos(binary, host, platform, (int(match[1]), int(match[2])))


def _check_macos(binary: Binary, host: HostCode, platform: str, tagged: Version) -> Iterator[Finding]:
    for machine, needed in host.macos_versions.items():
        # No Mac with Apple silicon runs anything before 11.
        promised = max(tagged, (11, 0)) if machine == "aarch64" else tagged
        # From 11 on, tags name only major versions.
        if needed > promised and (needed[0] > promised[0] or needed[0] == 10):
            message = f"needs macOS {dotted(needed)}, but the wheel is tagged {platform}"
            remedy = f"Build with MACOSX_DEPLOYMENT_TARGET={dotted(promised)}, or raise the tag."
            yield Finding("tag-macos", "error", message, binary.path, remedy)


def _check_python(binaries: list[Binary], name: WheelName) -> Iterator[Finding]:
    # A library that is only named like a module is opened by its path, as by torch.ops.load_library.
    modules = [each for each in binaries if each.is_extension or not any(map(is_framework_library, each.needed))]
    built_for = {f"cp{match[1]}": binary for binary in modules if (match := _EXTENSION.fullmatch(binary.name))}
    # Several Pythons' modules side by side mean that the package chooses at run time.
    if len(built_for) != 1:
        return
    ((abi, binary),) = built_for.items()
    for tag in sorted(name.tags, key=str):
        if tag.abi.rstrip("mu") != abi and not (tag.abi == "none" and tag.interpreter == abi):
            message = f"can be imported only by {abi}, but the wheel is tagged {tag.interpreter}-{tag.abi}"
            code: FindingCode = "abi3-violation" if tag.abi == "abi3" else "tag-python"
            yield Finding(code, "error", message, binary.path, f"Tag the wheel {abi.rstrip('t')}-{abi}.")


def _python_minor(tag: Tag) -> int:
    match = re.fullmatch(r"cp3(\d{1,2})", tag.interpreter)
    return int(match[1]) if match else 2


def _check_abi3(binary: Binary, host: HostCode, oldest_minor: int) -> Iterator[Finding]:
    used = [symbol for symbol in host.imports if symbol.startswith(("Py", "_Py"))]
    faults = list(filter(_VERSIONED_PYTHON_DLL.fullmatch, host.needed))
    if used:
        import abi3info

        added = {
            item.symbol.name: item.added.minor
            for table in (abi3info.FUNCTIONS, abi3info.DATAS)
            for item in table.values()
        }
        faults += [symbol for symbol in used if symbol not in added and not symbol.startswith("PyInit_")]
        faults += [f"{symbol} (from 3.{added[symbol]})" for symbol in used if added.get(symbol, 0) > oldest_minor]
    if faults:
        message = f"uses {some_of(faults)}, outside the stable ABI of Python 3.{oldest_minor}"
        remedy = "Compile with Py_LIMITED_API set to the tag's version, or build one wheel for each Python."
        yield Finding("abi3-violation", "error", message, binary.path, remedy)
