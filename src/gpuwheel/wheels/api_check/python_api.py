"""Compares what two versions offer to Python code, under the names by which users reach it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import griffe

from gpuwheel.wheels.api_check import names, signatures
from gpuwheel.wheels.api_check.names import Unresolved
from gpuwheel.wheels.api_check.report import ApiBreak, Finding, UncheckedName
from gpuwheel.wheels.api_check.signatures import Signature
from gpuwheel.wheels.api_check.tree import Member, Tree, module_names
from gpuwheel.wheels.api_check.wheels import Wheel

NO_SIGNATURE = "compiled or overloaded without one signature, so the parameters were not compared"


def compare_python(wheel: Wheel, old: Tree, new: Tree) -> Iterator[Finding]:
    """Yield the breaks in the public modules of a baseline's wheel, and the names that cannot be checked.

    A module that has moved to another of the repository's packages counts as still there.
    """
    comparison = _Comparison(old, new)
    for name in module_names(wheel):
        for tree in (old, new):
            if name in tree.opaque and name not in wheel.extensions and not _is_unused_source(wheel, name):
                yield UncheckedName(name, tree.opaque[name])
        if names.is_public_module(name):
            comparison.compare_module(name)
    yield from comparison.findings()


def _is_unused_source(wheel: Wheel, name: str) -> bool:
    """Say whether a module is private and has no .py file, like a .pyx that is shipped but never imported."""
    return not names.is_public_module(name) and name not in wheel.modules(".py")


class _Break(NamedTuple):
    """One break in one object, which several public names may lead to."""

    origin: str
    """The dotted name under which the object is defined."""
    kind: str
    message: str


class _Comparison:
    """Walks the public names of an old and a new tree side by side, and collects what has changed."""

    def __init__(self, old: Tree, new: Tree) -> None:
        self._old = old
        self._new = new
        self._breaks: dict[_Break, list[str]] = {}
        """The public names that lead to each break."""
        self._unchecked: dict[tuple[str, str], list[str]] = {}
        """The public names that lead to each object that cannot be checked, by its origin and the reason."""
        self._in_progress: list[str] = []
        """The modules and classes whose members are being compared, so that a cycle ends."""

    def findings(self) -> Iterator[Finding]:
        """Yield each finding once, under the public name with the fewest dots that leads to it."""
        for found, paths in self._breaks.items():
            first, *others = sorted(dict.fromkeys(paths), key=lambda path: path.count("."))
            yield ApiBreak(found.kind, first, found.message, tuple(others))
        for (_, reason), paths in self._unchecked.items():
            yield UncheckedName(min(paths, key=lambda path: path.count(".")), reason)

    def compare_module(self, name: str) -> None:
        """Compare a module of the old version with the new one's, or record that it was removed."""
        if found := self._new.modules.get(name) or self._new.find(name):
            new = names.follow(self._new, found)
            if isinstance(new, griffe.Module):
                self._compare_members(name, self._old.modules[name], new)
                return

        # If a whole package is gone, report that, and not each of its modules.
        while (parent := name.rpartition(".")[0]) and self._new.find(parent) is None:
            name = parent
        self._record_break(name, name, "removed", "the module was removed")

    def _record_break(self, origin: str, path: str, kind: str, message: str) -> None:
        self._breaks.setdefault(_Break(origin, kind, message), []).append(path)

    def _record_unchecked(self, origin: str, path: str, reason: str) -> None:
        self._unchecked.setdefault((origin, reason), []).append(path)

    def _compare_members(self, path: str, old: griffe.Object, new: griffe.Object) -> None:
        """Compare each public member of a module or a class, which users reach by the name `path`."""
        if old.path in self._in_progress or old.path in self._old.opaque or new.path in self._new.opaque:
            return

        self._in_progress.append(old.path)
        now = names.members_of(new)
        for name, member in names.members_of(old).items():
            is_file = isinstance(member, griffe.Module) and member.path in self._old.modules
            if not is_file and names.is_public(self._old, old, name, member):
                self._compare_member(f"{path}.{name}", member, now.get(name), old, new)
        self._in_progress.pop()

    def _compare_member(
        self, path: str, member: Member, now: Member | None, old: griffe.Object, new: griffe.Object
    ) -> None:
        """Compare a member of the module or class `old` with `now`, which has its name in `new`, if anything does."""
        before = names.follow(self._old, member)
        if now is not None and not now.runtime and member.runtime:
            now = None  # It is left only for type checkers.
        if now is None:
            if doubt := self._why_may_still_exist(member, old, new):
                self._record_unchecked(before.path, path, doubt)
            else:
                self._record_removal(path, before)
            return

        after = names.follow(self._new, now)
        if isinstance(after, Unresolved) and after.is_dangling and after != before:
            self._record_removal(path, before)
        elif isinstance(before, griffe.Object) and isinstance(after, griffe.Object):
            self._compare_objects(path, before, after)
        elif before != after or before.path.partition(".")[0] in self._old.modules:
            unresolved = after if isinstance(after, Unresolved) else before
            source = unresolved.path.rpartition(".")[0] or "another module"
            self._record_unchecked(before.path, path, f"from {source}, whose contents are not known")

    def _record_removal(self, path: str, removed: griffe.Object | Unresolved) -> None:
        """Record the break that the name `path` no longer exists."""
        noun = "name"
        if isinstance(removed, griffe.Object):
            noun = removed.kind.value
        self._record_break(removed.path, path, "removed", f"the {noun} was removed")

    def _why_may_still_exist(self, member: Member, old: griffe.Object, new: griffe.Object) -> str | None:
        """Return how a name that the new version does not define could exist all the same, or None if it cannot."""
        if isinstance(old, griffe.Class) and isinstance(new, griffe.Class):
            unknown = {base for base, is_known in names.ancestors(self._new, new).items() if not is_known}
            if gained := sorted(unknown - names.ancestors(self._old, old).keys()):
                return f"no longer defined, but perhaps inherited from {gained[0]}"
        else:
            is_starred = isinstance(member, griffe.Alias) and member.wildcard_imported
            wildcards = self._new.unknown_wildcards(new.path)
            if not is_starred:
                wildcards -= self._old.unknown_wildcards(old.path)
            if wildcards:
                return f"no longer defined, but perhaps imported from {min(wildcards)}"

        source = self._new.sources.get(new.module.path, "")
        is_dynamic = "__getattr__" in new.members or (new.is_module and "globals()" in source)
        if is_dynamic and re.search(rf"""["']{re.escape(member.name)}["']""", source):
            return "no longer defined, but perhaps made at run time"
        return None

    def _compare_objects(self, path: str, old: griffe.Object, new: griffe.Object) -> None:
        """Compare two versions of an object in the way that suits their kinds, or record that its kind changed."""
        if isinstance(old, griffe.Class) and isinstance(new, griffe.Class):
            self._compare_classes(path, old, new)
        elif old.is_module and new.is_module:
            self._compare_members(path, old, new)
        elif isinstance(old, griffe.Function) and isinstance(new, griffe.Function | griffe.Class):
            self._compare_calls(path, old, new)
        elif old.kind == new.kind or {old.kind, new.kind} == {griffe.Kind.ATTRIBUTE, griffe.Kind.TYPE_ALIAS}:
            return
        elif any(isinstance(version, griffe.Attribute) and not _is_data(version) for version in (old, new)):
            self._record_unchecked(old.path, path, "computed at run time, so only the name was compared")
        else:
            self._record_break(old.path, path, "kind-changed", f"changed from {old.kind.value} to {new.kind.value}")

    def _compare_classes(self, path: str, old: griffe.Class, new: griffe.Class) -> None:
        """Compare the base classes, the constructors and the members of two versions of a class."""
        # Bases are compared without their modules' names, since a base may move between modules.
        kept = {base.rpartition(".")[2] for base in (new.path, *names.ancestors(self._new, new))}
        for base in names.ancestors(self._old, old):
            name = base.rpartition(".")[2]
            successor = self._new.find(base)
            is_renamed = successor and names.follow(self._new, successor).path.rpartition(".")[2] in kept
            if name not in kept and not name.startswith("_") and not is_renamed:
                self._record_break(old.path, path, "base-removed", f"no longer derives from {name}")
        self._compare_calls(path, old, new)
        self._compare_members(path, old, new)

    def _compare_calls(
        self, path: str, old: griffe.Function | griffe.Class, new: griffe.Function | griffe.Class
    ) -> None:
        """Compare the parameters of two versions of a function or of a class's constructor."""
        if isinstance(old, griffe.Function) and names.is_special(old.name) and old.name != "__call__":
            return  # Python itself calls an operator, by position.

        before = _signature(self._old, old)
        after = _signature(self._new, new)
        old_function = _called_function(self._old, old)
        new_function = _called_function(self._new, new)
        is_compiled = old_function.path in self._old.signatures or new_function.path in self._new.signatures

        if before is not None and after is not None:
            for kind, message in signatures.find_breaks(before, after, literals_only=is_compiled):
                self._record_break(old_function.path, path, kind, message)
        elif is_compiled:
            if not (isinstance(old, griffe.Class) and _has_usual_constructor(self._old, old)):
                self._record_unchecked(old.path, path, NO_SIGNATURE)
        elif before != after:
            self._record_unchecked(old.path, path, "its constructor is inherited or generated, so it was not compared")


def _called_function(tree: Tree, called: griffe.Function | griffe.Class) -> griffe.Object | Unresolved:
    """Return the function that takes the arguments of a call, or the class itself if it defines none."""
    if isinstance(called, griffe.Class):
        members = called.all_members
        if constructor := members.get("__init__") or members.get("__new__"):
            return names.follow(tree, constructor)
    return called


def _signature(tree: Tree, called: griffe.Function | griffe.Class) -> Signature | None:
    """Return the parameters that a call of a function or a class takes, or None if they are not known."""
    function = _called_function(tree, called)
    if isinstance(function, griffe.Function):
        if function.path in tree.signatures:
            return tree.signatures[function.path]
        return signatures.of_source(function)

    # A class without a constructor takes nothing, unless a decorator, a metaclass or an unknown base gives it one.
    is_plain = isinstance(function, griffe.Class) and not function.decorators and not function.keywords
    if is_plain and isinstance(called, griffe.Class) and all(names.ancestors(tree, called).values()):
        return ()
    return None


def _has_usual_constructor(tree: Tree, cls: griffe.Class) -> bool:
    """Say whether a class is an exception or an enum, whose constructor comes from Python itself."""
    return any(base.rpartition(".")[2] in ("BaseException", "Enum") for base in names.ancestors(tree, cls))


def _is_data(attribute: griffe.Attribute) -> bool:
    """Say whether an attribute is surely no function or class in disguise."""
    containers = griffe.ExprDict | griffe.ExprList | griffe.ExprSet | griffe.ExprTuple
    is_literal = isinstance(attribute.value, str | containers) and attribute.value not in ("None", "...")
    return is_literal or bool(attribute.labels & {"property", "data"})
