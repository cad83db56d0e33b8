"""Compares what two versions offer to Python code, under the names by which users reach it."""

import re
from collections.abc import Iterator

import griffe

from gpuwheel.wheels.api_check import names, signatures
from gpuwheel.wheels.api_check.names import Beyond
from gpuwheel.wheels.api_check.report import ApiBreak, Finding, UncheckedName
from gpuwheel.wheels.api_check.signatures import Signature
from gpuwheel.wheels.api_check.tree import Member, Tree, module_names
from gpuwheel.wheels.api_check.wheels import Wheel

NO_SIGNATURE = "compiled or overloaded without one signature, so the parameters were not compared"


def compare_python(wheel: Wheel, old: Tree, new: Tree) -> Iterator[Finding]:
    """Compare the modules of a baseline's wheel. A module that has moved to another of the packages is still there."""
    comparison = _Comparison(old, new)
    for name in module_names(wheel):
        for tree in (old, new):
            if name in tree.opaque and name not in wheel.extensions and not _is_unused_source(wheel, name):
                yield UncheckedName(name, tree.opaque[name])
        if names.is_public_module(name):
            comparison.module(name)
    yield from comparison.findings()


def _is_unused_source(wheel: Wheel, name: str) -> bool:
    return not names.is_public_module(name) and name not in wheel.modules(".py")


class _Comparison:
    def __init__(self, old: Tree, new: Tree) -> None:
        self._old, self._new = old, new
        # Each maps what was found in one object to the names that lead to that object.
        self._breaks: dict[tuple[str, str, str], list[str]] = {}
        self._unseen: dict[tuple[str, str], list[str]] = {}
        self._open: list[str] = []

    def findings(self) -> Iterator[Finding]:
        for (_, kind, message), paths in self._breaks.items():
            first, *others = sorted(set(paths), key=lambda path: (path.count("."), paths.index(path)))
            yield ApiBreak(kind, first, message, tuple(others))
        for (_, reason), paths in self._unseen.items():
            yield UncheckedName(min(paths, key=lambda path: path.count(".")), reason)

    def module(self, name: str) -> None:
        found = self._new.modules.get(name) or self._new.find(name)
        new = found and names.follow(self._new, found)
        if isinstance(new, griffe.Module):
            self._members(name, self._old.modules[name], new)
            return
        while (parent := name.rpartition(".")[0]) and self._new.find(parent) is None:
            name = parent
        self._broke(name, name, "removed", "the module was removed")

    def _broke(self, origin: str, path: str, kind: str, message: str) -> None:
        self._breaks.setdefault((origin, kind, message), []).append(path)

    def _missed(self, origin: str, path: str, reason: str) -> None:
        self._unseen.setdefault((origin, reason), []).append(path)

    def _members(self, path: str, old: griffe.Object, new: griffe.Object) -> None:
        if old.path in self._open or old.path in self._old.opaque or new.path in self._new.opaque:
            return
        self._open.append(old.path)
        now = names.members_of(new)
        for name, member in names.members_of(old).items():
            is_file = isinstance(member, griffe.Module) and member.path in self._old.modules
            if not is_file and names.is_public(self._old, old, name, member):
                self._member(f"{path}.{name}", member, now.get(name), old, new)
        self._open.pop()

    def _member(self, path: str, member: Member, now: Member | None, old: griffe.Object, new: griffe.Object) -> None:
        before = names.follow(self._old, member)
        if now is not None and not now.runtime and member.runtime:
            now = None  # It is left only for type checkers.
        after = now and names.follow(self._new, now)
        if after is None or (isinstance(after, Beyond) and after.is_dangling and after != before):
            if after is None and (doubt := self._might_still_have(member, old, new)):
                self._missed(before.path, path, doubt)
            else:
                noun = "name" if isinstance(before, Beyond) else before.kind.value
                self._broke(before.path, path, "removed", f"the {noun} was removed")
        elif isinstance(before, griffe.Object) and isinstance(after, griffe.Object):
            self._objects(path, before, after)
        elif before != after or before.path.partition(".")[0] in self._old.modules:
            source = (after if isinstance(after, Beyond) else before).path.rpartition(".")[0]
            self._missed(before.path, path, f"from {source or 'another module'}, whose contents are not known")

    def _might_still_have(self, member: Member, old: griffe.Object, new: griffe.Object) -> str | None:
        """Say how a name that the new version does not define could exist all the same."""
        if isinstance(old, griffe.Class) and isinstance(new, griffe.Class):
            unknown = {base for base, is_known in names.ancestors(self._new, new).items() if not is_known}
            if gained := sorted(unknown - names.ancestors(self._old, old).keys()):
                return f"no longer defined, but perhaps inherited from {gained[0]}"
        else:
            is_starred = isinstance(member, griffe.Alias) and member.wildcard_imported
            known = set() if is_starred else self._old.unknown_wildcards(old.path)
            if gained := sorted(self._new.unknown_wildcards(new.path) - known):
                return f"no longer defined, but perhaps imported from {gained[0]}"
        source = self._new.sources.get(new.module.path, "")
        is_dynamic = "__getattr__" in new.members or (new.is_module and "globals()" in source)
        if is_dynamic and re.search(rf"""["']{re.escape(member.name)}["']""", source):
            return "no longer defined, but perhaps made at run time"
        return None

    def _objects(self, path: str, old: griffe.Object, new: griffe.Object) -> None:
        if isinstance(old, griffe.Class) and isinstance(new, griffe.Class):
            self._classes(path, old, new)
        elif old.is_module and new.is_module:
            self._members(path, old, new)
        elif isinstance(old, griffe.Function) and isinstance(new, griffe.Function | griffe.Class):
            self._calls(path, old, new)
        elif old.kind == new.kind or {old.kind, new.kind} == {griffe.Kind.ATTRIBUTE, griffe.Kind.TYPE_ALIAS}:
            return
        elif any(isinstance(each, griffe.Attribute) and not _is_data(each) for each in (old, new)):
            self._missed(old.path, path, "computed at run time, so only the name was compared")
        else:
            self._broke(old.path, path, "kind-changed", f"changed from {old.kind.value} to {new.kind.value}")

    def _classes(self, path: str, old: griffe.Class, new: griffe.Class) -> None:
        # By their own names, since a base may move between modules.
        kept = {base.rpartition(".")[2] for base in (new.path, *names.ancestors(self._new, new))}
        for base in names.ancestors(self._old, old):
            name = base.rpartition(".")[2]
            successor = self._new.find(base)
            is_renamed = successor and names.follow(self._new, successor).path.rpartition(".")[2] in kept
            if name not in kept and not name.startswith("_") and not is_renamed:
                self._broke(old.path, path, "base-removed", f"no longer derives from {name}")
        self._calls(path, old, new)
        self._members(path, old, new)

    def _calls(self, path: str, old: griffe.Function | griffe.Class, new: griffe.Function | griffe.Class) -> None:
        if isinstance(old, griffe.Function) and names.is_special(old.name) and old.name != "__call__":
            return  # Python itself calls an operator, by position.
        before, after = _signature(self._old, old), _signature(self._new, new)
        origins = _caller(self._old, old), _caller(self._new, new)
        compiled = [origins[0].path in self._old.signatures, origins[1].path in self._new.signatures]
        if before is not None and after is not None:
            for kind, message in signatures.changes(before, after, literals_only=any(compiled)):
                self._broke(origins[0].path, path, kind, message)
        elif any(compiled):
            if not (isinstance(old, griffe.Class) and _has_usual_constructor(self._old, old)):
                self._missed(old.path, path, NO_SIGNATURE)
        elif before != after:
            self._missed(old.path, path, "its constructor is inherited or generated, so it was not compared")


def _caller(tree: Tree, called: griffe.Function | griffe.Class) -> griffe.Object | Beyond:
    """Return the function that takes the arguments of a call, or the class itself if it defines none."""
    members = called.all_members if isinstance(called, griffe.Class) else {}
    constructor = members.get("__init__") or members.get("__new__")
    return names.follow(tree, constructor) if constructor else called


def _signature(tree: Tree, called: griffe.Function | griffe.Class) -> Signature | None:
    function = _caller(tree, called)
    if isinstance(function, griffe.Function):
        return tree.signatures[function.path] if function.path in tree.signatures else signatures.of_source(function)
    is_plain = isinstance(function, griffe.Class) and not function.decorators and not function.keywords
    return () if is_plain and isinstance(called, griffe.Class) and all(names.ancestors(tree, called).values()) else None


def _has_usual_constructor(tree: Tree, cls: griffe.Class) -> bool:
    return any(base.rpartition(".")[2] in ("BaseException", "Enum") for base in names.ancestors(tree, cls))


def _is_data(attribute: griffe.Attribute) -> bool:
    """Say whether an attribute is surely no function or class in disguise."""
    containers = griffe.ExprDict | griffe.ExprList | griffe.ExprSet | griffe.ExprTuple
    is_literal = isinstance(attribute.value, str | containers) and attribute.value not in ("None", "...")
    return is_literal or bool(attribute.labels & {"property", "data"})
