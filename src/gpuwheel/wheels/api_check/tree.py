"""One version's modules as a griffe tree. Nothing of theirs runs in this process."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

import griffe

from gpuwheel.wheels.api_check import signatures
from gpuwheel.wheels.api_check.inspection import Described
from gpuwheel.wheels.api_check.signatures import Signature
from gpuwheel.wheels.api_check.wheels import Wheel

Member = griffe.Object | griffe.Alias
UNRESOLVED = (griffe.AliasResolutionError, griffe.CyclicAliasError)
_COMPUTED_ALL = re.compile(r"__all__\.(append|extend)\(")
_EMPTY_ALL = re.compile(r"__all__[^=\n]*= *(\[\]|\(\))")


def module_names(wheel: Wheel) -> list[str]:
    kinds = (".py", ".pyi", ".pyx", ".pyc")
    return sorted({*wheel.extensions, *(name for suffix in kinds for name in wheel.modules(suffix))})


class Tree:
    def __init__(
        self,
        wheels: Sequence[Wheel],
        compiled: Mapping[str, Described],
        failed: Collection[str],
        by_stub: Collection[str],
    ) -> None:
        """`failed` are the compiled modules that either version cannot import. `by_stub` have stubs in both."""
        self.modules: dict[str, griffe.Module] = {}
        self.opaque: dict[str, str] = {}
        """The modules whose contents are unknown, with why."""
        self.sources: dict[str, str] = {}
        self.wildcards: dict[str, set[str]] = {}
        """The modules from which each one imports `*`."""
        self.signatures: dict[str, Signature | None] = {}
        """Those of compiled functions."""
        self.ancestors: dict[str, list[str]] = {}
        """Those of compiled classes, whose members include what they inherit."""
        self._loader = griffe.GriffeLoader(search_paths=[Path(__file__).parent], allow_inspection=False)
        for wheel in wheels:
            self._add_wheel(wheel, compiled, by_stub)
        self._link()
        for name, described in compiled.items():
            if name not in failed and (package := self._parent_of(name)):
                planted = {key: each for key, each in described.planted.items() if key not in package.members}
                self._fill(package, Described("module", members=planted), None)

    def find(self, path: str) -> Member | None:
        try:
            found: Member = self._loader.modules_collection.get_member(path)
        except (KeyError, ValueError, *UNRESOLVED):
            return None
        return found

    def unknown_wildcards(self, module: str) -> set[str]:
        """Return the modules of unknown contents whose names reach this one through `import *`."""
        reached = [module]
        for each in reached:
            reached += self.wildcards.get(each, set()) - set(reached)
        return {each for each in reached[1:] if each in self.opaque or self.find(each) is None}

    def _add_wheel(self, wheel: Wheel, compiled: Mapping[str, Described], by_stub: Collection[str]) -> None:
        sources, stubs = wheel.modules(".py"), wheel.modules(".pyi")
        for name in module_names(wheel):
            stub = self._parse(wheel, name, stubs[name]) if name in stubs else None
            module = None
            if name in wheel.extensions and name not in by_stub and not compiled[name].error:
                module = griffe.Module(name.rpartition(".")[2], filepath=Path(wheel.extensions[name]))
                module.parent = self._parent_of(name)
                self._fill(module, compiled[name], stub)
            elif name in sources:
                module = self._parse(wheel, name, sources[name])
                if module and stub and "__getattr__" in module.members:  # As with lazy_loader.
                    for key in stub.members.keys() - module.members.keys():
                        module.set_member(key, stub.members[key])
            elif name in by_stub or name not in wheel.extensions:
                module = stub
            if module is None:
                uncompiled = "the wheel has neither Python source nor a compiled module for it"
                self.opaque.setdefault(name, "it cannot be imported" if name in wheel.extensions else uncompiled)
            else:
                self.opaque.pop(name, None)
            self._attach(name, module or griffe.Module(name.rpartition(".")[2], filepath=Path(name)))

    def _parse(self, wheel: Wheel, name: str, file: str) -> griffe.Module | None:
        try:
            self.sources[name] = decode_source(wheel.read(file))
            with warnings.catch_warnings(action="ignore"):
                module = griffe.visit(
                    name.rpartition(".")[2],
                    Path(file),
                    self.sources[name],
                    extensions=self._loader.extensions,
                    parent=self._parent_of(name),
                    modules_collection=self._loader.modules_collection,
                )
        except (SyntaxError, ValueError, RecursionError) as error:
            self.opaque[name] = f"the Python that runs gpuwheel cannot parse {file}: {error}"
            return None
        self._add_overloaded(module)
        return module

    def _add_overloaded(self, holder: griffe.Module | griffe.Class) -> None:
        """griffe leaves out a function that has only overloads, as in a stub."""
        for name in [name for name, overloads in holder.overloads.items() if overloads and name not in holder.members]:
            holder.set_member(name, griffe.Function(name))
            self.signatures[f"{holder.path}.{name}"] = None
        for member in holder.members.values():
            if isinstance(member, griffe.Class):
                self._add_overloaded(member)

    def _fill(self, holder: griffe.Object, described: Described, stub: Member | None) -> None:
        if described.exports is not None:
            holder.exports = list(described.exports)
        for name, each in described.members.items():
            in_stub = stub.members.get(name) if isinstance(stub, griffe.Object) else None
            member = _member(name, each)
            holder.set_member(name, member)
            if each.imported or each.kind == "alias":
                holder.imports[name] = each.target
            if each.kind == "function":
                signature = signatures.of_compiled(each)
                if signature is None and isinstance(in_stub, griffe.Function) and member.path not in self.signatures:
                    signature = signatures.of_source(in_stub)
                self.signatures[member.path] = signature
            elif isinstance(member, griffe.Class | griffe.Module):
                self.ancestors[member.path] = each.bases
                self._fill(member, each, in_stub)

    def _parent_of(self, name: str) -> griffe.Module | None:
        parent = name.rpartition(".")[0]
        if parent and parent not in self.modules:  # A namespace package.
            self._attach(parent, griffe.Module(parent.rpartition(".")[2], filepath=[Path(parent)]))
        return self.modules.get(parent)

    def _attach(self, name: str, module: griffe.Module) -> None:
        if earlier := self.modules.get(name):  # Another wheel has put modules below it.
            for child in earlier.members.values():
                if isinstance(child, griffe.Module):
                    module.members[child.name], child.parent = child, module
        self.modules[name] = module
        if parent := self._parent_of(name):
            parent.members[module.name], module.parent = module, parent
        else:
            self._loader.modules_collection.members.pop(name, None)
            self._loader.modules_collection.set_member(name, module)

    def _link(self) -> None:
        for name, module in self.modules.items():
            self.wildcards[name] = set(_wildcards(module))
            self._settle_exports(module)
        for module in (module for module in self.modules.values() if module.parent is None):
            with suppress(*UNRESOLVED):
                self._loader.expand_wildcards(module, external=False)
            with suppress(*UNRESOLVED):  # This gives dataclasses their constructors.
                self._loader.extensions.call("on_package", pkg=module, loader=self._loader)

    def _settle_exports(self, module: griffe.Module) -> None:
        """Reduce `__all__` to names. Where part of it is computed, it adds to what is public and hides nothing."""
        entries, module.exports = module.exports, None
        if entries is None:
            return
        source = self.sources.get(module.path, "")
        is_whole = not _COMPUTED_ALL.search(source) and bool(entries or not source or _EMPTY_ALL.search(source))
        listed = [entry for entry in entries if isinstance(entry, str)]
        for entry in (entry for entry in entries if not isinstance(entry, str)):
            other = self.modules.get(entry.canonical_path.removesuffix(".__all__"))
            if other:
                self._settle_exports(other)
            if other and other.exports is not None:
                listed += map(str, other.exports)
            else:
                is_whole = False
        if is_whole:
            module.exports = list(listed)
        for name in module.members.keys() & listed:
            module.members[name].public = True


def _wildcards(module: griffe.Module) -> Iterator[str]:
    for member in module.members.values():
        if isinstance(member, griffe.Alias) and member.wildcard:
            yield member.wildcard


def _member(name: str, described: Described) -> Member:
    match described.kind:
        case "alias":
            return griffe.Alias(name, described.target)
        case "module":
            return griffe.Module(name, filepath=Path(name))
        case "class":
            return griffe.Class(name)
        case "function":
            return griffe.Function(name)
    attribute = griffe.Attribute(name)
    attribute.labels |= {"data"} if described.is_data else set()
    return attribute
