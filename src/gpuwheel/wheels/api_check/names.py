"""Which names of a tree are public, and what each stands for."""

import builtins
import re
from dataclasses import dataclass

import griffe

from gpuwheel.wheels.api_check.tree import UNRESOLVED, Member, Tree

_NOT_API = ("test", "tests", "conftest")
# Every object has these, or they serve only the class's own machinery.
_MACHINERY = {*dir(object), "__post_init__", "__del__", "__getattr__", "__setstate__", "__class_getitem__"}
_GENERATED = re.compile(r"__(pyx|pybind11|nb)_.*|__\w+_cython__|__annotate\w*__|__replace__")
_PLUMBING_BASES = ("object", "pybind11_object", "Generic", "Protocol", "ABC")


@dataclass(frozen=True)
class Beyond:
    """Where a name leads out of what the tree knows."""

    path: str
    is_dangling: bool = False
    """Whether it leads to a module that is known not to have it."""


def is_public_module(name: str) -> bool:
    return not any(part.startswith("_") or part in _NOT_API for part in name.split("."))


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def members_of(holder: griffe.Object) -> dict[str, Member]:
    members = dict(holder.all_members)
    for name, member in members.items():
        # After `from .solve import solve`, the name is the function's, where griffe keeps the module.
        if isinstance(member, griffe.Module) and holder.imports.get(name) == f"{member.path}.{name}":
            members[name] = griffe.Alias(name, holder.imports[name], parent=holder)  # type: ignore[arg-type]
    return members


def is_public(tree: Tree, holder: griffe.Object, name: str, member: Member) -> bool:
    if not name.isidentifier():
        return False
    if holder.is_class:
        is_operator = is_special(name) and name not in _MACHINERY and not _GENERATED.fullmatch(name)
        return not name.startswith("_") or (is_operator and isinstance(follow(tree, member), griffe.Function))
    if holder.exports is not None and not isinstance(member, griffe.Module):
        return name in holder.exports
    if member.public:
        return True
    if name.startswith("_") or not member.runtime:
        return name == "__version__"
    if not isinstance(member, griffe.Alias):
        return name not in holder.imports
    # griffe takes every import for private, but a package's `__init__` imports its own names in order to offer them.
    target = follow(tree, member)
    is_own = target.path.partition(".")[0] in tree.modules
    is_renamed_module = isinstance(target, griffe.Module) and target.name != name
    is_offered = member.wildcard_imported or (isinstance(holder, griffe.Module) and holder.is_init_module)
    return is_own and is_offered and (is_renamed_module or not isinstance(target, griffe.Module))


def follow(tree: Tree, member: Member) -> griffe.Object | Beyond:
    """Follow imports, and assignments such as `add = _core.add`, to the object itself."""
    visited = set()
    while member.path not in visited:
        visited.add(member.path)
        if isinstance(member, griffe.Alias):
            found = tree.find(member.target_path)
            if found is None:
                return Beyond(member.target_path, _is_dangling(tree, member.target_path))
        elif path := _assigned_name(member):
            found = tree.find(path)
            if found is None:
                return Beyond(path) if path.rpartition(".")[0] in tree.opaque else member
            if isinstance(found, griffe.Attribute) and not _assigned_name(found):
                return member
        else:
            return member
        member = found
    return member if isinstance(member, griffe.Object) else Beyond(member.path)


def _assigned_name(member: griffe.Object) -> str | None:
    is_shared = isinstance(member, griffe.Attribute) and member.labels != {"instance-attribute"}
    value = member.value if isinstance(member, griffe.Attribute) and is_shared else None
    with_name = isinstance(value, griffe.ExprName | griffe.ExprAttribute)
    return _path_of(value) if value and with_name else None


def _path_of(expression: str | griffe.Expr) -> str:
    try:
        return expression if isinstance(expression, str) else expression.canonical_path
    except UNRESOLVED:
        return str(expression)


def _is_dangling(tree: Tree, path: str) -> bool:
    module = path.rpartition(".")[0]
    if module not in tree.modules or module in tree.opaque or tree.unknown_wildcards(module):
        return False
    holder = tree.modules[module]
    # Another distribution may fill a namespace package, and code may make names as it runs.
    is_open = isinstance(holder.filepath, list) or "__getattr__" in holder.members
    return not is_open and "globals()" not in tree.sources.get(module, "")


def ancestors(tree: Tree, cls: griffe.Class) -> dict[str, bool]:
    """Return the path of each class that one derives from, with whether the tree knows its members."""
    found: dict[str, bool] = {}
    waiting = [cls]
    for each in waiting:
        for path in tree.ancestors.get(each.path) or map(_path_of, each.bases):
            member = tree.find(path)
            base = follow(tree, member) if member else Beyond(path)
            if isinstance(base, griffe.Class) and base.path not in found:
                waiting.append(base)
            found[base.path] = isinstance(base, griffe.Class)
            if isinstance(builtin := vars(builtins).get(path.removeprefix("builtins.")), type):
                found |= {parent.__name__: False for parent in builtin.__mro__}
    return {path: is_known for path, is_known in found.items() if path.rpartition(".")[2] not in _PLUMBING_BASES}
