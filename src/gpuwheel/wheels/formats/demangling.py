"""Turns the mangled names of kernels into C++ declarations, with the C++ runtime that every manylinux system has."""

import ctypes
from collections.abc import Iterable


def demangle(names: Iterable[str]) -> list[str]:
    """Return each name as it reads in C++, in the same order. A name that cannot be demangled stays as it is."""
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return list(names)
    return [_demangle_one(runtime, name) for name in names]


def _demangle_one(runtime: ctypes.CDLL, name: str) -> str:
    """Demangle one name with libstdc++'s `__cxa_demangle`, or return it unchanged if that fails."""
    # The runtime also demangles types, and would take a kernel named `f` for `float`.
    if not name.startswith("_Z"):
        return name

    function = runtime["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(name.encode(), None, None, None)
    if not address:
        return name

    text = ctypes.string_at(address).decode(errors="replace")
    # Use the process's own `free`, which is not the C library's when another allocator is preloaded.
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text
