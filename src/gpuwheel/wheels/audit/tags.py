"""Checks that a wheel's tags tell the truth about its binaries."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from packaging.tags import Tag, parse_tag

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import Version, dotted
from gpuwheel.toolkits.hosts import HOSTS, manylinux
from gpuwheel.wheels.audit.findings import Finding, FindingCode, error_if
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
# Each dot multiplies the tags that a line of WHEEL stands for, so their number is limited.
_TAG_LINE = re.compile(r"(\w+(\.\w+){0,9}(-|$)){3}")
_VERSIONED_PYTHON_DLL = re.compile(r"python3\d+t?\.dll", re.IGNORECASE)


def check_tags(contents: Contents, wheel: WheelMetadata, name: WheelName) -> Iterator[Finding]:
    """Report the binaries that do not fit the wheel's Python, ABI or platform tags."""
    natives = [(binary, binary.host) for binary in contents.binaries if binary.host]
    yield from _check_wheel_file(wheel, name)
    yield from _check_python([binary for binary, _ in natives], name)
    for platform in name.platforms:
        yield from _check_machine(natives, manylinux.modern_tag(platform))
    if policy := manylinux.strictest_policy(name.platforms):
        yield from check_symbol_versions(contents.binaries, policy)

    abi3_minor = _oldest_abi3_minor(wheel, name)
    for binary, host in natives:
        # A module for one Python version has been judged by its name, in _check_python.
        if abi3_minor is not None and not _EXTENSION.fullmatch(binary.name):
            yield from _check_abi3(binary, host, abi3_minor)
        yield from _check_musl_and_macos(binary, host, name.platforms)


def check_symbol_versions(binaries: Sequence[Binary], policy: manylinux.Policy) -> Iterator[Finding]:
    """Report the symbols and symbol versions that ELF binaries need, and that a manylinux policy does not promise."""
    bundled = {binary.host.soname or binary.name for binary in binaries if binary.host}
    for binary in binaries:
        if binary.host and binary.format == "elf" and policy.machine in binary.host.machines:
            yield from _check_versions_of(binary, binary.host, policy, bundled)
            yield from _check_missing_symbols(binary, binary.host, policy, bundled)


def glibc_floor(contents: Contents) -> Version | None:
    """Return the oldest glibc that both the tags and the binaries allow."""
    floors = []
    if contents.wheel and contents.wheel.name:
        policy = manylinux.strictest_policy(contents.wheel.name.platforms)
        if policy:
            floors.append(policy.glibc)

    for binary in contents.binaries:
        if binary.host is None:
            continue
        for symbol_version in chain.from_iterable(binary.host.versions.values()):
            if glibc := manylinux.glibc_version(symbol_version):
                floors.append(glibc)
    return max(floors, default=None)


def _check_wheel_file(wheel: WheelMetadata, name: WheelName) -> Iterator[Finding]:
    """Report a wheel whose WHEEL file lists other tags than its name has. It is an error if they share none."""
    if wheel.wheel is None:
        return

    stated: set[str] = set()
    for field in wheel.wheel.get_all("Tag", []):
        line = str(field).strip()
        if _TAG_LINE.fullmatch(line):
            stated |= _normalised_tags(parse_tag(line.rstrip("-")))

    named = _normalised_tags(name.tags)
    if stated != named:
        yield Finding(
            "tag-wheel-file",
            error_if(stated.isdisjoint(named)),
            f"its name says {some_of(sorted(named))}, but WHEEL says {some_of(sorted(stated)) or 'no tag'}",
            remedy="Retag it with `wheel tags` or auditwheel, and not by renaming.",
        )


def _normalised_tags(tags: Iterable[Tag]) -> set[str]:
    """Return tags as strings, with legacy names such as manylinux2014 in their modern spelling."""
    return {f"{tag.interpreter}-{tag.abi}-{manylinux.modern_tag(tag.platform)}" for tag in tags}


def _check_machine(natives: list[tuple[Binary, HostCode]], platform: str) -> Iterator[Finding]:
    """Report the binaries that are for another operating system or processor than a platform tag says."""
    libraries = [(binary, host) for binary, host in natives if _SHARED_LIBRARY.fullmatch(binary.name)]
    remedy = "Tag the wheel for the platform that it was built for."
    if platform == "any":
        # Libraries for several systems mean that the package chooses at run time.
        if len({binary.format for binary, _ in libraries}) == 1:
            binary, host = libraries[0]
            message = f"is for {_describe_platform(binary, host)}, but the tag `any` installs it everywhere"
            yield Finding("tag-machine", "error", message, binary.path, remedy)
        return

    match = _PLATFORM.fullmatch(platform.replace("win32", "win_win32"))
    if not match:
        return
    wanted_format = _format_of_tag(match["system"])
    if not wanted_format:
        return
    wanted_machines = set(_MACHINES.get(match["machine"], [match["machine"]]))

    fitting_names = set()
    misfits = []
    # Programs are judged only in a wheel that has no libraries.
    for binary, host in libraries or natives:
        if binary.format == wanted_format and wanted_machines <= set(host.machines):
            fitting_names.add(binary.name)
        else:
            misfits.append((binary, host))

    for binary, host in misfits:
        is_essential = bool(binary.vendors) or _is_extension(binary)
        breaks_package = not fitting_names or (is_essential and binary.name not in fitting_names)
        message = f"is for {_describe_platform(binary, host)}, but the wheel is tagged {platform}"
        yield Finding("tag-machine", error_if(breaks_package), message, binary.path, remedy)


def _format_of_tag(tag_name: str) -> str | None:
    """Return the binary format of the system whose platform tags begin with a word."""
    for system in HOSTS.values():
        if tag_name in system.tag_names:
            return system.binary_format
    return None


def _describe_platform(binary: Binary, host: HostCode) -> str:
    """Name the system and the processor that a binary is for, as in "Linux on x86_64"."""
    system = next(system for system in HOSTS.values() if system.binary_format == binary.format)
    return f"{system.title} on {' and '.join(host.machines)}"


def _is_extension(binary: Binary) -> bool:
    """Return whether a binary is a Python extension module, going by its name or its exports."""
    return bool(_EXTENSION.fullmatch(binary.name)) or binary.is_extension


def _check_versions_of(
    binary: Binary, host: HostCode, policy: manylinux.Policy, bundled: set[str]
) -> Iterator[Finding]:
    """Report the symbol versions of system libraries, such as GLIBC_2.34, that are too new for a manylinux policy."""
    library_of_version: dict[str, str] = {}
    for library, needed_versions in host.versions.items():
        if library not in bundled and policy.provides(library):
            library_of_version.update(dict.fromkeys(needed_versions, library))

    too_new: dict[FindingCode, list[str]] = {}
    for version in sorted(library_of_version, key=_version_numbers, reverse=True):
        if policy.allows(version):
            continue
        if version.startswith("GLIBC_"):
            too_new.setdefault("tag-glibc", []).append(version)
        else:
            too_new.setdefault("tag-libstdcxx", []).append(version)

    for code, versions in too_new.items():
        libraries = [library_of_version[version] for version in versions]
        message = _too_new_message(host, versions, libraries, policy)
        if code == "tag-glibc":
            remedy = "Build against an older sysroot"
        else:
            remedy = f"Link {libraries[0].partition('.so')[0]} statically"
        if correct_tag := manylinux.oldest_tag_allowing(library_of_version, policy.machine):
            remedy += f", or tag it {correct_tag}"
        yield Finding(code, "error", message, binary.path, remedy + ".")


def _too_new_message(host: HostCode, versions: list[str], libraries: list[str], policy: manylinux.Policy) -> str:
    """Return the message for symbol versions that are too new. It names symbols that need the first of them."""
    message = f"needs {some_of(versions)} of {some_of(libraries)}"
    symbols = [symbol[:60] for symbol, version in host.imports.items() if version == versions[0]]
    if symbols:
        message += f", for {some_of(symbols, 2)}"
    return f"{message}; {policy.name} does not promise that"


def _check_missing_symbols(
    binary: Binary, host: HostCode, policy: manylinux.Policy, bundled: set[str]
) -> Iterator[Finding]:
    """Report imported symbols that a manylinux policy lists as missing from a system library that it provides."""
    for library, missing in policy.missing_symbols.items():
        used = [symbol for symbol in missing if symbol in host.imports]
        if used and library in host.needed and library not in bundled:
            message = f"needs {some_of(used)} of {library}; {policy.name} does not promise that"
            if library.startswith("libz."):
                yield Finding("tag-libstdcxx", "error", message, binary.path, "Link libz statically.")
            else:
                yield Finding("tag-glibc", "error", message, binary.path, "Do without, or tag it manylinux_2_24.")


def _version_numbers(version: str) -> list[int]:
    """Return the numbers in a symbol version, to sort by: [3, 4, 29] for GLIBCXX_3.4.29."""
    return [int(number) for number in re.findall(r"\d{1,6}", version)]


def _check_musl_and_macos(binary: Binary, host: HostCode, platforms: list[str]) -> Iterator[Finding]:
    """Report a binary that needs glibc in a wheel for musl, or a newer macOS than the wheel's tag."""
    if all(platform.startswith("musllinux") for platform in platforms) and "libc.so.6" in host.needed:
        message = "needs glibc, but the wheel is tagged for musl"
        yield Finding("tag-glibc", "error", message, binary.path, "Tag it manylinux, or build against musl.")
    for platform in platforms:
        if match := re.fullmatch(r"macosx_(\d{1,2})_(\d{1,2})_.+", platform):
            yield from _check_macos(binary, host, platform, (int(match[1]), int(match[2])))


def _check_macos(binary: Binary, host: HostCode, platform: str, tagged: Version) -> Iterator[Finding]:
    """Report a binary whose deployment target is newer than the macOS version in a platform tag."""
    for machine, needed in host.macos_versions.items():
        # No Mac with Apple silicon runs anything before 11.
        promised = tagged
        if machine == "aarch64":
            promised = max(tagged, (11, 0))
        # From 11 on, tags name only major versions.
        if needed > promised and (needed[0] > promised[0] or needed[0] == 10):
            message = f"needs macOS {dotted(needed)}, but the wheel is tagged {platform}"
            remedy = f"Build with MACOSX_DEPLOYMENT_TARGET={dotted(promised)}, or raise the tag."
            yield Finding("tag-macos", "error", message, binary.path, remedy)


def _check_python(binaries: list[Binary], name: WheelName) -> Iterator[Finding]:
    """Report a wheel whose extension modules are named for one Python version, but that is tagged for others."""
    built_for = {}
    for binary in binaries:
        # A library that is only named like a module is opened by its path, as by torch.ops.load_library.
        if not binary.is_extension and any(map(is_framework_library, binary.needed)):
            continue
        if match := _EXTENSION.fullmatch(binary.name):
            built_for[f"cp{match[1]}"] = binary

    # Several Pythons' modules side by side mean that the package chooses at run time.
    if len(built_for) != 1:
        return
    abi, binary = built_for.popitem()

    for tag in sorted(name.tags, key=str):
        if tag.abi.rstrip("mu") == abi or (tag.abi == "none" and tag.interpreter == abi):
            continue
        message = f"can be imported only by {abi}, but the wheel is tagged {tag.interpreter}-{tag.abi}"
        code: FindingCode = "abi3-violation" if tag.abi == "abi3" else "tag-python"
        yield Finding(code, "error", message, binary.path, f"Tag the wheel {abi.rstrip('t')}-{abi}.")


def _oldest_abi3_minor(wheel: WheelMetadata, name: WheelName) -> int | None:
    """Return the oldest minor version of Python 3 that can install an abi3 wheel, or None for any other wheel."""
    tagged_minors = [_python_minor(tag) for tag in name.tags if tag.abi == "abi3"]
    if not tagged_minors:
        return None

    # Requires-Python may exclude the oldest versions that the tag allows.
    for minor in range(min(tagged_minors), 30):
        if wheel.requires_python.contains(f"3.{minor}.99"):
            return minor
    return min(tagged_minors)


def _python_minor(tag: Tag) -> int:
    """Return the minor version of CPython that a tag names, or else 2, since the stable ABI began with Python 3.2."""
    if match := re.fullmatch(r"cp3(\d{1,2})", tag.interpreter):
        return int(match[1])
    return 2


def _check_abi3(binary: Binary, host: HostCode, oldest_minor: int) -> Iterator[Finding]:
    """Report a binary that uses more of Python than the stable ABI of Python 3.`oldest_minor` offers."""
    faults = [name for name in host.needed if _VERSIONED_PYTHON_DLL.fullmatch(name)]
    symbols = [symbol for symbol in host.imports if symbol.startswith(("Py", "_Py"))]
    if symbols:
        added = _stable_abi_symbols()
        faults += [symbol for symbol in symbols if symbol not in added and not symbol.startswith("PyInit_")]
        faults += [f"{symbol} (from 3.{added[symbol]})" for symbol in symbols if added.get(symbol, 0) > oldest_minor]

    if faults:
        message = f"uses {some_of(faults)}, outside the stable ABI of Python 3.{oldest_minor}"
        remedy = "Compile with Py_LIMITED_API set to the tag's version, or build one wheel for each Python."
        yield Finding("abi3-violation", "error", message, binary.path, remedy)


def _stable_abi_symbols() -> dict[str, int]:
    """Return each symbol of Python's stable ABI, with the minor version that added it."""
    import abi3info

    added = {}
    for table in (abi3info.FUNCTIONS, abi3info.DATAS):
        for item in table.values():
            added[item.symbol.name] = item.added.minor
    return added
