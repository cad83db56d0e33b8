"""Builds a griffe tree of one version's modules, without running any of their code in this process."""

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
ALIAS_ERRORS = (griffe.AliasResolutionError, griffe.CyclicAliasError)
_COMPUTED_ALL = re.compile(r"__all__\.(append|extend)\(")
_EMPTY_ALL = re.compile(r"__all__[^=\n]*= *(\[\]|\(\))")


def module_names(wheel: Wheel) -> list[str]:
    """Return the names of all a wheel's modules, whether they are compiled, source, stubs or bytecode."""
    names = set(wheel.extensions)
    for suffix in (".py", ".pyi", ".pyx", ".pyc"):
        names.update(wheel.modules(suffix))
    return sorted(names)


class Tree:
    """The modules of one version's wheels, read from their sources and from descriptions of the compiled ones."""

    def __init__(
        self,
        wheels: Sequence[Wheel],
        compiled: Mapping[str, Described],
        failed: Collection[str],
        by_stub: Collection[str],
    ) -> None:
        """Read the wheels' modules.

        `failed` are the compiled modules that either version cannot import. `by_stub` are those of them that have a
        stub in both versions, which is read in their place.
        """
        self.modules: dict[str, griffe.Module] = {}
        self.opaque: dict[str, str] = {}
        """The modules whose contents are unknown, with why."""
        self.sources: dict[str, str] = {}
        self.wildcards: dict[str, set[str]] = {}
        """The modules from which each one imports `*`."""
        self.signatures: dict[str, Signature | None] = {}
        """The signatures of compiled functions, by dotted name. None where a function has no single one."""
        self.ancestors: dict[str, list[str]] = {}
        """The base classes of compiled classes, whose members already include what they inherit."""
        self._loader = griffe.GriffeLoader(search_paths=[Path(__file__).parent], allow_inspection=False)

        for wheel in wheels:
            self._add_wheel(wheel, compiled, by_stub)
        self._resolve_imports()
        for name, described in compiled.items():
            if name not in failed:
                self._add_planted(name, described)

    def find(self, path: str) -> Member | None:
        """Return the module, object or alias that has a dotted name, or None."""
        try:
            found: Member = self._loader.modules_collection.get_member(path)
        except (KeyError, ValueError, *ALIAS_ERRORS):
            return None
        return found

    def unknown_wildcards(self, module: str) -> set[str]:
        """Return the modules of unknown contents whose names reach this one through `import *`."""
        reached = [module]
        for name in reached:
            reached += self.wildcards.get(name, set()) - set(reached)
        return {name for name in reached[1:] if name in self.opaque or self.find(name) is None}

    def _add_wheel(self, wheel: Wheel, compiled: Mapping[str, Described], by_stub: Collection[str]) -> None:
        """Add each module of a wheel, from its compiled form, its source or its stub, in that order of preference."""
        sources, stubs = wheel.modules(".py"), wheel.modules(".pyi")
        for name in module_names(wheel):
            stub = None
            if name in stubs:
                stub = self._parse(wheel, name, stubs[name])

            module = None
            if name in wheel.extensions and name not in by_stub and not compiled[name].error:
                module = griffe.Module(name.rpartition(".")[2], filepath=Path(wheel.extensions[name]))
                module.parent = self._parent_of(name)
                self._add_compiled_members(module, compiled[name], stub)
            elif name in sources:
                module = self._parse(wheel, name, sources[name])
                if module and stub:
                    _add_lazy_members(module, stub)
            elif name in by_stub or name not in wheel.extensions:
                module = stub

            if module is not None:
                self.opaque.pop(name, None)
            elif name in wheel.extensions:
                self.opaque.setdefault(name, "it cannot be imported")
            else:
                self.opaque.setdefault(name, "the wheel has neither Python source nor a compiled module for it")
            self._attach(name, module or griffe.Module(name.rpartition(".")[2], filepath=Path(name)))

    def _add_planted(self, name: str, module: Described) -> None:
        """Add to a package the functions and classes that one of its compiled modules puts there on import."""
        if package := self._parent_of(name):
            planted = {key: member for key, member in module.planted.items() if key not in package.members}
            self._add_compiled_members(package, Described("module", members=planted), None)

    def _parse(self, wheel: Wheel, name: str, file: str) -> griffe.Module | None:
        """Parse a source file or a stub of a wheel. If it cannot, it marks the module as opaque and returns None."""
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

    def _add_overloaded(self, container: griffe.Module | griffe.Class) -> None:
        """Add the functions that have only overloads, as in a stub, which griffe leaves out."""
        for name, overloads in list(container.overloads.items()):
            if overloads and name not in container.members:
                container.set_member(name, griffe.Function(name))
                self.signatures[f"{container.path}.{name}"] = None
        for member in container.members.values():
            if isinstance(member, griffe.Class):
                self._add_overloaded(member)

    def _add_compiled_members(self, container: griffe.Object, described: Described, stub: Member | None) -> None:
        """Add the members of a compiled module or class to its griffe object, and theirs in turn.

        A function that shows no signature gets the one in `stub`, if that has it.
        """
        if described.exports is not None:
            container.exports = list(described.exports)

        for name, child in described.members.items():
            in_stub = None
            if isinstance(stub, griffe.Object):
                in_stub = stub.members.get(name)
            member = _make_member(name, child)
            container.set_member(name, member)
            if child.imported or child.kind == "alias":
                container.imports[name] = child.target

            if child.kind == "function":
                signature = signatures.of_compiled(child)
                if signature is None and isinstance(in_stub, griffe.Function) and member.path not in self.signatures:
                    signature = signatures.of_source(in_stub)
                self.signatures[member.path] = signature
            elif isinstance(member, griffe.Class | griffe.Module):
                self.ancestors[member.path] = child.bases
                self._add_compiled_members(member, child, in_stub)

    def _parent_of(self, name: str) -> griffe.Module | None:
        """Return the package above a module, which it adds as a namespace package if the tree has none."""
        parent = name.rpartition(".")[0]
        if parent and parent not in self.modules:  # A namespace package.
            self._attach(parent, griffe.Module(parent.rpartition(".")[2], filepath=[Path(parent)]))
        return self.modules.get(parent)

    def _attach(self, name: str, module: griffe.Module) -> None:
        """Put a module into the tree, below its package. It takes over the submodules of any that it replaces."""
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

    def _resolve_imports(self) -> None:
        """Resolve each module's `__all__`, expand `import *`, and let griffe's extensions finish each package."""
        for name, module in self.modules.items():
            self.wildcards[name] = set(_wildcard_imports(module))
            self._resolve_exports(module)

        for module in self.modules.values():
            if module.parent is not None:
                continue
            with suppress(*ALIAS_ERRORS):
                self._loader.expand_wildcards(module, external=False)
            with suppress(*ALIAS_ERRORS):  # This gives dataclasses their constructors.
                self._loader.extensions.call("on_package", pkg=module, loader=self._loader)

    def _resolve_exports(self, module: griffe.Module) -> None:
        """Reduce a module's `__all__` to plain names, including those that it takes from other modules' lists.

        If part of it is computed, the names that are known become public, and the list hides no others.
        """
        entries, module.exports = module.exports, None
        if entries is None:
            return
        source = self.sources.get(module.path, "")
        is_whole = not _COMPUTED_ALL.search(source)
        if source and not entries and not _EMPTY_ALL.search(source):
            is_whole = False  # griffe found no names in an `__all__` that is not written as empty.

        listed = []
        references = []
        for entry in entries:
            if isinstance(entry, str):
                listed.append(entry)
            else:
                references.append(entry)

        for entry in references:
            other = self.modules.get(entry.canonical_path.removesuffix(".__all__"))
            if other:
                self._resolve_exports(other)
            if other and other.exports is not None:
                listed += map(str, other.exports)
            else:
                is_whole = False

        if is_whole:
            module.exports = list(listed)
        for name in module.members.keys() & listed:
            module.members[name].public = True


def _add_lazy_members(module: griffe.Module, stub: griffe.Module) -> None:
    """Add the names that only a stub has to a module that makes names in `__getattr__`, as with lazy_loader."""
    if "__getattr__" in module.members:
        for name in stub.members.keys() - module.members.keys():
            module.set_member(name, stub.members[name])


def _wildcard_imports(module: griffe.Module) -> Iterator[str]:
    """Yield the name of each module from which a module imports `*`."""
    for member in module.members.values():
        if isinstance(member, griffe.Alias) and member.wildcard:
            yield member.wildcard


def _make_member(name: str, described: Described) -> Member:
    """Return an empty griffe object of the kind that a description has."""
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
    if described.is_data:
        attribute.labels.add("data")

    return attribute
