"""Compares what two versions offer to compiled code: exported symbols, and Cython's `__pyx_capi__`."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuwheel.core.wording import some_of
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.api_check.inspection import Described
from gpuwheel.wheels.api_check.report import ApiBreak, Finding, UncheckedName
from gpuwheel.wheels.api_check.wheels import Wheel
from gpuwheel.wheels.formats.exports import Exports

# libx-1a2b3c4d.so.1.2, libx.1.dylib, _x.cpython-312-x86_64-linux-gnu.so
_DECORATION = re.compile(r"(-[0-9a-f]{8,})*\.[^/]*$")
# Names that C reserves for compilers and their libraries, and what linkers, nvcc and Python's build tools add.
_NOISE = re.compile(r"__.*|_[A-Y].*|_(init|fini|end|edata|etext)|Py(Init|InitU|ModExport)_.*|fatbinData")
_CPP = ("_Z", "?")
_CPP_NOISE = re.compile(
    r"_Z(T[VTIShv](n?\d+_)*|G[VR]|GTt|Z)*N?[rVK]*(S[tabsiod]|\d+__(gnu|cxx)|6thrust|3cub|4cuda3std|8pybind11|8nanobind)"
    r"|_Z(n[wa]|d[la]|T[IS](P?K?D?[a-z])$)|_Z.*__device_stub_|\?.*@std@@"
)
_CYTHON_INTERNAL = re.compile(r"__[pP]yx_(?!fuse)")

Libraries = dict[str, set[str]]
"""The exported symbols of each library, by its path."""


class _Family(NamedTuple):
    """The builds of one library for all the versions of one sdk."""

    library: str
    """Its path, without any toolkit, hash or version."""
    sdk: str
    """Empty if the path names none."""


def compare_capi(old: Mapping[str, Described], new: Mapping[str, Described]) -> Iterator[ApiBreak]:
    """Yield a break for each function in Cython's `__pyx_capi__` that was removed or changed its signature.

    A module that `cimport`s one of these refuses to load unless the signature is the very same.
    """
    for module, before in old.items():
        after = {}
        if module in new:
            if new[module].error:
                continue
            after = new[module].capi

        for name, signature in before.capi.items():
            if _CYTHON_INTERNAL.match(name):
                continue
            if name not in after:
                yield ApiBreak("capi-removed", f"{module}.{name}", f"{signature} was removed from __pyx_capi__")
            elif after[name].split() != signature.split():
                yield ApiBreak("capi-changed", f"{module}.{name}", f"changed from {signature} to {after[name]}")


def compare_symbols(old: Wheel, new: Wheel) -> Iterator[Finding]:
    """Yield the exported symbols and the libraries that the new wheel has lost, and what cannot be compared."""
    unreadable = _unreadable_libraries(old) | _unreadable_libraries(new)
    for file, why in unreadable.items():
        yield UncheckedName(file, f"its symbols cannot be read: {why}")

    before, after = _own_symbols(old), _own_symbols(new)
    if before and after and _formats(old).isdisjoint(_formats(new)):
        yield UncheckedName("exported symbols", "the two wheels are for different systems")
        return

    unreadable_families = set(map(_family_of, unreadable))
    new_families = _by_family(after)
    lost: dict[str, list[str]] = {}
    for family, was in _by_family(before).items():
        if family in unreadable_families:
            continue
        now = new_families.get(family, {})
        if not now and family.sdk and any(other.library == family.library for other in new_families):
            yield UncheckedName(some_of(was), "the new wheel has no library for this GPU SDK")
            continue

        for symbol, file in _lost_symbols(was, now, after):
            lost.setdefault(symbol, []).append(file)
        if not now and old.has_headers and set(was).isdisjoint(old.extensions.values()):
            yield ApiBreak("library-removed", min(was), "the library was removed or renamed")
    yield from _report_lost_symbols(lost, old)


def _unreadable_libraries(wheel: Wheel) -> dict[str, str]:
    """Return the error of each library whose symbols cannot be read, by its path."""
    errors = {}
    for file, exports_or_error in wheel.libraries.items():
        if not isinstance(exports_or_error, Exports):
            errors[file] = exports_or_error.message
    return errors


def _by_family(libraries: Libraries) -> dict[_Family, Libraries]:
    """Group the libraries that differ only in the version of their toolkit."""
    families: dict[_Family, Libraries] = {}
    for file, symbols in libraries.items():
        families.setdefault(_family_of(file), {})[file] = symbols
    return families


def _lost_symbols(was: Libraries, now: Libraries, all_new: Libraries) -> Iterator[tuple[str, str]]:
    """Yield each symbol that one family of libraries no longer exports, with the old library that had it.

    A symbol that only the build for a dropped toolkit had does not count. If the whole family is gone, a symbol may
    have moved to any of the new wheel's libraries, which are `all_new`.
    """
    by_name = {_undecorated(file): symbols for file, symbols in now.items()}
    kept = [file for file in was if _undecorated(file) in by_name]
    for file in kept:
        for symbol in was[file] - by_name[_undecorated(file)]:
            yield symbol, file
    if kept:
        return

    # No library has a direct successor, so compare what all the old ones had in common.
    if now:
        remaining = set.intersection(*now.values())
    else:
        remaining = set().union(*all_new.values())
    for symbol in set.intersection(*was.values()) - remaining:
        yield symbol, max(was)


def _report_lost_symbols(lost: Mapping[str, list[str]], old: Wheel) -> Iterator[Finding]:
    """Yield a break for each lost symbol. C++ symbols count as unchecked if no header made them an API."""
    without_headers: dict[str, list[str]] = {}
    for symbol, files in sorted(lost.items()):
        if symbol.startswith(_CPP) and not old.has_headers:
            without_headers.setdefault(files[0], []).append(symbol)
        else:
            libraries = [file.rpartition("/")[2] for file in files]
            aliases = tuple(f"{library}:{symbol}" for library in libraries)
            yield ApiBreak("symbol-removed", symbol, f"no longer exported by {some_of(libraries)}", aliases)

    for file, symbols in without_headers.items():
        yield UncheckedName(
            file, f"C++ symbols are gone, but no header in the wheel makes them an API: {some_of(symbols, 3)}"
        )


def _own_symbols(wheel: Wheel) -> Libraries:
    """Return the symbols that each library of a wheel exports on purpose, without those that tools added."""
    extension_files = set(wheel.extensions.values())
    libraries = {}
    for file, exports in wheel.libraries.items():
        if not isinstance(exports, Exports):
            continue
        symbols = set()
        for symbol, is_strong in exports.symbols.items():
            if _NOISE.fullmatch(symbol):
                continue
            # Nothing links to an extension module, so its C++ symbols are accidents, like any that are weak.
            if symbol.startswith(_CPP) and (not is_strong or file in extension_files or _CPP_NOISE.match(symbol)):
                continue
            symbols.add(symbol)
        libraries[file] = symbols
    return libraries


def _formats(wheel: Wheel) -> set[str]:
    """Return the binary formats of a wheel's libraries, such as ELF or PE."""
    return {exports.format for exports in wheel.libraries.values() if isinstance(exports, Exports)}


def _undecorated(file: str) -> str:
    """Return a library's path without its hash, ABI tag and version, but with its toolkit's name and version."""
    # A dot in the toolkit's version would be taken for the start of the file's suffix.
    without_dots = _toolkit_pattern().sub(lambda match: match[0].replace(".", ""), file)
    return _DECORATION.sub("", without_dots)


def _family_of(file: str) -> _Family:
    """Return the family of a library, from the last toolkit that its path names."""
    pattern = _toolkit_pattern()
    sdk = ""
    if words := pattern.findall(file):
        sdk = _sdk_named(words[-1])
    return _Family(_DECORATION.sub("", pattern.sub("", file)), sdk)


def _toolkit_pattern() -> re.Pattern[str]:
    """Return the pattern of the part of a library's path that names its sdk, such as `_cuda128` or `/hip`."""
    words = ["cpu", "mps"]
    for vendor in VENDORS.values():
        words += [vendor.sdk, *vendor.synonyms, *vendor.related_words]
        if vendor.abbreviation:
            words.append(rf"{vendor.abbreviation}(?=[-_]?\d)")
    return re.compile(rf"[-_/]({'|'.join(words)})(?:[-_]?\d+(?:[._]\d+)*x?)?(?=[-_./])")


def _sdk_named(word: str) -> str:
    """Return the sdk that a word such as `cu` or `hip` stands for. Any other word is returned as it is."""
    for vendor in VENDORS.values():
        if word == vendor.abbreviation or word in vendor.synonyms:
            return vendor.sdk
    return word
