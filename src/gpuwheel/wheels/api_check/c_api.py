"""Compares what two versions offer to compiled code: exported symbols, and Cython's `__pyx_capi__`."""

import re
from collections.abc import Iterator, Mapping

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


def compare_capi(old: Mapping[str, Described], new: Mapping[str, Described]) -> Iterator[ApiBreak]:
    """A module that `cimport`s one of these refuses to load unless the signature is the very same."""
    for module, before in old.items():
        if module in new and new[module].error:
            continue
        after = new[module].capi if module in new else {}
        for name, signature in before.capi.items():
            if _CYTHON_INTERNAL.match(name):
                continue
            if name not in after:
                yield ApiBreak("capi-removed", f"{module}.{name}", f"{signature} was removed from __pyx_capi__")
            elif after[name].split() != signature.split():
                yield ApiBreak("capi-changed", f"{module}.{name}", f"changed from {signature} to {after[name]}")


def compare_symbols(old: Wheel, new: Wheel) -> Iterator[Finding]:
    unread = {
        file: each.message
        for wheel in (old, new)
        for file, each in wheel.libraries.items()
        if not isinstance(each, Exports)
    }
    yield from (UncheckedName(file, f"its symbols cannot be read: {why}") for file, why in unread.items())
    before, after = _own_symbols(old), _own_symbols(new)
    if before and after and _formats(old).isdisjoint(_formats(new)):
        yield UncheckedName("exported symbols", "the two wheels are for different systems")
        return
    lost: dict[str, list[str]] = {}
    for family in dict.fromkeys(map(_family, before)):
        if family in map(_family, unread):
            continue
        was, now = ({file: each[file] for file in each if _family(file) == family} for each in (before, after))
        if not now and family[1] and any(_family(file)[0] == family[0] for file in after):
            yield UncheckedName(some_of(was), "the new wheel has no library for this back end")
            continue
        for symbol, file in _lost(was, now, after):
            lost.setdefault(symbol, []).append(file)
        if not now and old.has_headers and not set(was) & set(old.extensions.values()):
            yield ApiBreak("library-removed", min(was), "the library was removed or renamed")
    yield from _judged(lost, old)


def _lost(was: Libraries, now: Libraries, everything: Libraries) -> Iterator[tuple[str, str]]:
    """Compare the libraries of one back end. What only a dropped toolkit had goes with that toolkit."""
    by_name = {_undecorated(file): symbols for file, symbols in now.items()}
    kept = [file for file in was if _undecorated(file) in by_name]
    for file in kept:
        yield from ((symbol, file) for symbol in was[file] - by_name[_undecorated(file)])
    if not kept:
        remaining = set.intersection(*now.values()) if now else set().union(*everything.values())
        yield from ((symbol, max(was)) for symbol in set.intersection(*was.values()) - remaining)


def _judged(lost: Mapping[str, list[str]], old: Wheel) -> Iterator[Finding]:
    unjudged: dict[str, list[str]] = {}
    for symbol, files in sorted(lost.items()):
        if symbol.startswith(_CPP) and not old.has_headers:
            unjudged.setdefault(files[0], []).append(symbol)
        else:
            libraries = [file.rpartition("/")[2] for file in files]
            aliases = tuple(f"{library}:{symbol}" for library in libraries)
            yield ApiBreak("symbol-removed", symbol, f"no longer exported by {some_of(libraries)}", aliases)
    for file, symbols in unjudged.items():
        yield UncheckedName(
            file, f"C++ symbols are gone, but no header in the wheel makes them an API: {some_of(symbols, 3)}"
        )


def _own_symbols(wheel: Wheel) -> Libraries:
    modules = set(wheel.extensions.values())
    libraries = {}
    for file, exports in wheel.libraries.items():
        if isinstance(exports, Exports):
            # Nothing links to an extension module, so its C++ symbols are accidents, like any that are weak.
            libraries[file] = {
                symbol
                for symbol, is_strong in exports.symbols.items()
                if not _NOISE.fullmatch(symbol)
                and (
                    not symbol.startswith(_CPP) or (is_strong and file not in modules and not _CPP_NOISE.match(symbol))
                )
            }
    return libraries


def _formats(wheel: Wheel) -> set[str]:
    return {each.format for each in wheel.libraries.values() if isinstance(each, Exports)}


def _undecorated(file: str) -> str:
    """Return a library's path without its hash, ABI tag and version, but with its toolkit's."""
    return _DECORATION.sub("", _toolkit_pattern().sub(lambda match: match[0].replace(".", ""), file))


def _family(file: str) -> tuple[str, str]:
    """Return what a library's builds for all toolkits have in common, and this one's back end."""
    pattern = _toolkit_pattern()
    words = pattern.findall(file)
    sdk = _sdk_named(words[-1]) if words else ""
    return _DECORATION.sub("", pattern.sub("", file)), sdk


def _toolkit_pattern() -> re.Pattern[str]:
    """Return the pattern of the part of a library's path that names its back end, such as `_cuda128` or `/hip`."""
    words = ["cpu", "mps"]
    for vendor in VENDORS.values():
        words += [vendor.sdk, *vendor.synonyms, *vendor.related_words]
        if vendor.abbreviation:
            words.append(rf"{vendor.abbreviation}(?=[-_]?\d)")
    return re.compile(rf"[-_/]({'|'.join(words)})(?:[-_]?\d+(?:[._]\d+)*x?)?(?=[-_./])")


def _sdk_named(word: str) -> str:
    for vendor in VENDORS.values():
        if word == vendor.abbreviation or word in vendor.synonyms:
            return vendor.sdk
    return word
