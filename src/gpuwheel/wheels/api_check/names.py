"""Decides which names in a tree of modules are public, and resolves each to the object that it stands for."""

import builtins
import re
from dataclasses import dataclass

import griffe

from gpuwheel.wheels.api_check.tree import ALIAS_ERRORS, Member, Tree

_NOT_API = ("test", "tests", "conftest")
# Every object has these, or they serve only the class's own machinery.
_NON_OPERATORS = {*dir(object), "__post_init__", "__del__", "__getattr__", "__setstate__", "__class_getitem__"}
_GENERATED = re.compile(r"__(pyx|pybind11|nb)_.*|__\w+_cython__|__annotate\w*__|__replace__")
_IGNORED_BASES = ("object", "pybind11_object", "Generic", "Protocol", "ABC")


@dataclass(frozen=True)
class Unresolved:
    """A name that leads to something whose definition the tree does not have, as in another package."""

    path: str
    is_dangling: bool = False
    """Whether it leads to a module that is known not to have it."""


def is_public_module(name: str) -> bool:
    """Say whether a dotted name is that of a module for users: not private, and not part of the tests."""
    return not any(part.startswith("_") or part in _NOT_API for part in name.split("."))


def is_special(name: str) -> bool:
    """Say whether a name is a dunder name, such as `__len__`."""
    return name.startswith("__") and name.endswith("__")


def members_of(container: griffe.Object) -> dict[str, Member]:
    """Return the members of a module or a class, inherited ones included, as Python would find them."""
    members = dict(container.all_members)
    for name, member in members.items():
        # After `from .solve import solve`, the name is the function's, where griffe keeps the module.
        if isinstance(member, griffe.Module) and container.imports.get(name) == f"{member.path}.{name}":
            members[name] = griffe.Alias(name, container.imports[name], parent=container)  # type: ignore[arg-type]
    return members


def is_public(tree: Tree, container: griffe.Object, name: str, member: Member) -> bool:
    """Say whether a member of a module or a class is part of the public API."""
    if not name.isidentifier():
        return False
    if container.is_class:
        return not name.startswith("_") or _is_operator(tree, name, member)

    if container.exports is not None and not isinstance(member, griffe.Module):
        return name in container.exports
    if member.public:
        return True
    if name.startswith("_") or not member.runtime:
        return name == "__version__"
    if isinstance(member, griffe.Alias):
        return _is_reexport(tree, container, name, member)
    return name not in container.imports


def _is_operator(tree: Tree, name: str, member: Member) -> bool:
    """Say whether a member of a class is a special method that users rely on, such as `__add__` or `__len__`."""
    if not is_special(name) or name in _NON_OPERATORS or _GENERATED.fullmatch(name):
        return False
    return isinstance(follow(tree, member), griffe.Function)


def _is_reexport(tree: Tree, module: griffe.Object, name: str, alias: griffe.Alias) -> bool:
    """Say whether a module imports one of the package's own names in order to offer it to users.

    griffe takes every import for private, but those of an `__init__.py` and those of `import *` are meant for users.
    """
    target = follow(tree, alias)
    if target.path.partition(".")[0] not in tree.modules:
        return False
    if isinstance(target, griffe.Module) and target.name == name:
        return False  # A module counts only if the import gives it another name.
    return alias.wildcard_imported or (isinstance(module, griffe.Module) and module.is_init_module)


def follow(tree: Tree, member: Member) -> griffe.Object | Unresolved:
    """Follow imports, and assignments such as `add = _core.add`, to the object itself."""
    visited = set()
    while member.path not in visited:
        visited.add(member.path)
        if isinstance(member, griffe.Alias):
            found = tree.find(member.target_path)
            if found is None:
                return Unresolved(member.target_path, _is_dangling(tree, member.target_path))
        elif path := _assigned_name(member):
            found = tree.find(path)
            if found is None:
                if path.rpartition(".")[0] in tree.opaque:
                    return Unresolved(path)
                return member
            if isinstance(found, griffe.Attribute) and not _assigned_name(found):
                return member
        else:
            return member
        member = found

    # The names form a cycle.
    if isinstance(member, griffe.Object):
        return member
    return Unresolved(member.path)


def _assigned_name(member: griffe.Object) -> str | None:
    """Return the dotted name that an attribute is set to, as in `add = _core.add`, or None for anything else."""
    if not isinstance(member, griffe.Attribute) or member.labels == {"instance-attribute"}:
        return None
    if isinstance(member.value, griffe.ExprName | griffe.ExprAttribute):
        return _path_of(member.value)
    return None


def _path_of(expression: str | griffe.Expr) -> str:
    """Return the full dotted name that an expression refers to, or its text if griffe cannot resolve it."""
    if isinstance(expression, str):
        return expression
    try:
        return expression.canonical_path
    except ALIAS_ERRORS:
        return str(expression)


def _is_dangling(tree: Tree, path: str) -> bool:
    """Say whether a dotted name that the tree does not have is certain not to exist at run time either."""
    module = path.rpartition(".")[0]
    if module not in tree.modules or module in tree.opaque or tree.unknown_wildcards(module):
        return False

    container = tree.modules[module]
    # Another distribution may fill a namespace package, and code may make names as it runs.
    is_open = isinstance(container.filepath, list) or "__getattr__" in container.members
    return not is_open and "globals()" not in tree.sources.get(module, "")


def ancestors(tree: Tree, cls: griffe.Class) -> dict[str, bool]:
    """Return the path of each class that `cls` derives from, with whether the tree knows that class's members."""
    found: dict[str, bool] = {}
    waiting = [cls]
    for current in waiting:
        for path in tree.ancestors.get(current.path) or map(_path_of, current.bases):
            base: griffe.Object | Unresolved = Unresolved(path)
            if member := tree.find(path):
                base = follow(tree, member)
            if isinstance(base, griffe.Class) and base.path not in found:
                waiting.append(base)
            found[base.path] = isinstance(base, griffe.Class)

            builtin = vars(builtins).get(path.removeprefix("builtins."))
            if isinstance(builtin, type):
                for parent in builtin.__mro__:
                    found[parent.__name__] = False

    for path in list(found):
        if path.rpartition(".")[2] in _IGNORED_BASES:
            del found[path]
    return found
