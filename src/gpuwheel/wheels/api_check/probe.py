"""Runs inside a clean environment, on any Python from 3.8: imports compiled modules and describes them."""

from __future__ import annotations

import ast
import ctypes
import faulthandler
import importlib
import inspect
import json
import os
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

SECONDS_PER_MODULE = 120


class Describer:
    def __init__(self, own_modules: list[str]) -> None:
        self._own = own_modules
        self._open: list[int] = []

    def module(self, module: types.ModuleType, name: str) -> dict[str, Any]:
        self._open.append(id(module))
        members = {key: self._member(value, key, name) for key, value in list(vars(module).items())}
        self._open.pop()
        listed = vars(module).get("__all__")
        exports = list(map(str, listed)) if isinstance(listed, (list, tuple)) else None
        return {"kind": "module", "members": members, "exports": exports, "capi": _capi(module)}

    def planted(self, package: str) -> dict[str, Any]:
        """Describe the compiled functions and classes that call a package their home. A module may put them there."""
        members = dict(vars(sys.modules[package])) if package in sys.modules else {}
        return {
            name: self._member(value, name, package)
            for name, value in members.items()
            if callable(value) and type(value) is not types.FunctionType and _home_of(value) == package
        }

    def _member(self, value: Any, name: str, module: str) -> dict[str, Any]:
        if id(value) in self._open or (name.startswith("__") and not name.endswith("__")):
            return {"kind": "attribute"}
        if issubclass(type(value), types.ModuleType):
            # pybind11 and its like make submodules that have no file.
            is_inner = value.__name__.rpartition(".")[2] == name and not vars(value).get("__spec__")
            return self.module(value, f"{module}.{name}") if is_inner else {"kind": "alias", "target": value.__name__}
        home = _home_of(value) if callable(value) else None
        if home and not self._is_own(home):
            return {"kind": "alias", "target": f"{home}.{value.__name__}"}
        is_imported = bool(home) and not f"{module}.".startswith(f"{home}.")
        return {**self._value(value, is_method=False), "imported": is_imported}

    def _value(self, value: Any, *, is_method: bool) -> dict[str, Any]:
        if issubclass(type(value), type):
            return {"kind": "attribute"} if id(value) in self._open else self._class(value)
        if isinstance(value, (staticmethod, classmethod)):
            return _function(value.__func__, has_self=isinstance(value, classmethod))
        kind = type(value).__name__
        if callable(value) and (inspect.isroutine(value) or "function" in kind or kind in ("nb_func", "nb_method")):
            return _function(value, has_self=is_method and hasattr(type(value), "__get__"))
        return {"kind": "attribute", "is_data": not callable(value)}

    def _class(self, cls: type) -> dict[str, Any]:
        self._open.append(id(cls))
        members = {}
        for base in reversed(cls.__mro__):
            if base is cls or self._is_own(_home_of(base)):
                members.update({key: self._value(each, is_method=True) for key, each in list(vars(base).items())})
        self._open.pop()
        constructor = inspect.getattr_static(cls, "__init__")
        if isinstance(constructor, types.WrapperDescriptorType) and not _has_own_signature(constructor):
            # A type's slot takes anything. What the constructor really takes is told by the class, if at all.
            members["__init__"] = _function(cls, has_self=False)
        bases = [f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__[1:-1]]
        return {"kind": "class", "members": members, "bases": bases}

    def _is_own(self, module: str | None) -> bool:
        return module is None or any(f"{module}.".startswith(f"{each}.") for each in self._own)


def _home_of(value: Any) -> str | None:
    """Return the module that an object says it is from, if it is really there. Many C types name none, or builtins."""
    try:
        return str(value.__module__) if getattr(sys.modules[value.__module__], value.__name__) is value else None
    except Exception:
        return None


def _function(function: Any, *, has_self: bool) -> dict[str, Any]:
    name, doc = getattr(function, "__name__", ""), getattr(function, "__doc__", None)
    doc = doc if isinstance(doc, str) else ""
    described = {"kind": "function", "has_self": has_self, "name": str(name), "doc": doc[:4000]}
    try:
        parameters = inspect.signature(function).parameters.values()
    except Exception:
        return described
    return {**described, "parameters": [[each.name, each.kind.name.lower(), _default(each)] for each in parameters]}


def _has_own_signature(slot: Any) -> bool:
    return (slot.__doc__ or "").startswith(f"{slot.__name__}(")


def _default(parameter: inspect.Parameter) -> str | None:
    """Only a literal reads the same in every process."""
    if parameter.default is parameter.empty:
        return None
    try:
        ast.literal_eval(repr(parameter.default))
    except Exception:
        return "..."
    return "..." if isinstance(parameter.default, (set, type(...))) else repr(parameter.default)


def _capi(module: types.ModuleType) -> dict[str, str]:
    """Cython names each capsule for the C signature of what it holds."""
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    return {name: (name_of(each) or b"").decode() for name, each in vars(module).get("__pyx_capi__", {}).items()}


def _skip_parents(name: str) -> None:
    """Put empty packages above a module, since an `__init__.py` may need a GPU that the module does not."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(Path(sysconfig.get_path("platlib"), *parts[:depth]))]
        sys.modules.setdefault(package.__name__, package)


def main() -> None:
    request, answers = map(Path, sys.argv[1:])
    wanted = json.loads(request.read_text(encoding="utf-8"))
    for name in wanted["modules"]:
        faulthandler.dump_traceback_later(SECONDS_PER_MODULE, exit=True)
        try:
            if wanted["skip_parents"]:
                _skip_parents(name)
            describer = Describer(wanted["own"])
            answer = describer.module(importlib.import_module(name), name)
            answer["planted"] = describer.planted(name.rpartition(".")[0])
        except (Exception, SystemExit) as error:
            answer = {"kind": "error", "error": f"{type(error).__name__}: {error}"}
        (answers / f"{name}.json").write_text(json.dumps(answer), encoding="utf-8")
    os._exit(0)  # A module's threads and exit handlers may hang without a GPU.


if __name__ == "__main__":
    main()
