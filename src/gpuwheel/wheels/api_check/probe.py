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
    """Describes the objects of an imported module as JSON data, in the form of `inspection.Described`."""

    def __init__(self, own_modules: list[str]) -> None:
        self._own = own_modules
        self._in_progress: list[int] = []
        """The ids of the modules and classes that are being described, so that a cycle ends."""

    def module(self, module: types.ModuleType, name: str) -> dict[str, Any]:
        """Describe a module and all its members."""
        self._in_progress.append(id(module))
        members = {key: self._member(value, key, name) for key, value in list(vars(module).items())}
        self._in_progress.pop()

        exports = None
        listed = vars(module).get("__all__")
        if isinstance(listed, (list, tuple)):
            exports = list(map(str, listed))
        return {"kind": "module", "members": members, "exports": exports, "capi": _capi(module)}

    def planted(self, package: str) -> dict[str, Any]:
        """Describe the compiled functions and classes that name a package as their `__module__`.

        A compiled module may put such objects straight into the package above it.
        """
        if package not in sys.modules:
            return {}

        described = {}
        for name, value in list(vars(sys.modules[package]).items()):
            if callable(value) and type(value) is not types.FunctionType and _defining_module(value) == package:
                described[name] = self._member(value, name, package)
        return described

    def _member(self, value: Any, name: str, module: str) -> dict[str, Any]:
        """Describe a member of a module. One that comes from outside the wheel is described as an alias."""
        if id(value) in self._in_progress or (name.startswith("__") and not name.endswith("__")):
            return {"kind": "attribute"}
        if issubclass(type(value), types.ModuleType):
            # pybind11 and its like make submodules that have no file.
            is_inner = value.__name__.rpartition(".")[2] == name and not vars(value).get("__spec__")
            if is_inner:
                return self.module(value, f"{module}.{name}")
            return {"kind": "alias", "target": value.__name__}

        home = None
        if callable(value):
            home = _defining_module(value)
        if home and not self._is_own(home):
            return {"kind": "alias", "target": f"{home}.{value.__name__}"}
        is_imported = bool(home) and not f"{module}.".startswith(f"{home}.")
        return {**self._value(value, is_method=False), "imported": is_imported}

    def _value(self, value: Any, *, is_method: bool) -> dict[str, Any]:
        """Describe an object as a class, a function or a plain attribute."""
        if issubclass(type(value), type):
            if id(value) in self._in_progress:
                return {"kind": "attribute"}
            return self._class(value)
        if isinstance(value, (staticmethod, classmethod)):
            return _function(value.__func__, has_self=isinstance(value, classmethod))

        kind = type(value).__name__
        if callable(value) and (inspect.isroutine(value) or "function" in kind or kind in ("nb_func", "nb_method")):
            return _function(value, has_self=is_method and hasattr(type(value), "__get__"))
        return {"kind": "attribute", "is_data": not callable(value)}

    def _class(self, cls: type) -> dict[str, Any]:
        """Describe a class, with its own members and those that it inherits from the wheel's other classes."""
        self._in_progress.append(id(cls))
        members = {}
        for base in reversed(cls.__mro__):
            if base is cls or self._is_own(_defining_module(base)):
                for key, value in list(vars(base).items()):
                    members[key] = self._value(value, is_method=True)
        self._in_progress.pop()

        constructor = inspect.getattr_static(cls, "__init__")
        if isinstance(constructor, types.WrapperDescriptorType) and not _has_own_signature(constructor):
            # A type's slot takes anything. What the constructor really takes is told by the class, if at all.
            members["__init__"] = _function(cls, has_self=False)
        bases = [f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__[1:-1]]
        return {"kind": "class", "members": members, "bases": bases}

    def _is_own(self, module: str | None) -> bool:
        """Say whether a module is part of the wheel. An unknown one, which is None, counts as such."""
        return module is None or any(f"{module}.".startswith(f"{own}.") for own in self._own)


def _defining_module(value: Any) -> str | None:
    """Return the module that an object says it is from, if it is really there. Many C types name none, or builtins."""
    try:
        if getattr(sys.modules[value.__module__], value.__name__) is value:
            return str(value.__module__)
    except Exception:
        pass
    return None


def _function(function: Any, *, has_self: bool) -> dict[str, Any]:
    """Describe a function by its name, its docstring and, if `inspect` can find them, its parameters."""
    name = getattr(function, "__name__", "")
    doc = getattr(function, "__doc__", None)
    if not isinstance(doc, str):
        doc = ""
    described = {"kind": "function", "has_self": has_self, "name": str(name), "doc": doc[:4000]}

    try:
        signature = inspect.signature(function)
    except Exception:
        return described
    parameters = []
    for parameter in signature.parameters.values():
        parameters.append([parameter.name, parameter.kind.name.lower(), _default(parameter)])
    return {**described, "parameters": parameters}


def _has_own_signature(slot: Any) -> bool:
    """Say whether the docstring of a slot such as `__init__` begins with a signature."""
    return (slot.__doc__ or "").startswith(f"{slot.__name__}(")


def _default(parameter: inspect.Parameter) -> str | None:
    """Return the text of a parameter's default, or None if it has none.

    Only a literal reads the same in every process, so any other default is given as "...".
    """
    if parameter.default is parameter.empty:
        return None
    try:
        ast.literal_eval(repr(parameter.default))
    except Exception:
        return "..."
    if isinstance(parameter.default, (set, type(...))):
        return "..."
    return repr(parameter.default)


def _capi(module: types.ModuleType) -> dict[str, str]:
    """Return the C signature of each entry of a module's `__pyx_capi__`, which Cython uses as the capsule's name."""
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    capsules = vars(module).get("__pyx_capi__", {})
    return {name: (name_of(capsule) or b"").decode() for name, capsule in capsules.items()}


def _skip_parents(name: str) -> None:
    """Put empty packages above a module, since an `__init__.py` may need a GPU that the module does not."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(Path(sysconfig.get_path("platlib"), *parts[:depth]))]
        sys.modules.setdefault(package.__name__, package)


def main() -> None:
    """Import each module that the request file lists, and write its description into the folder of answers."""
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
