"""Finds out how a package's Python code loads its binaries. The code is searched as text, and never parsed or run.

A statement that starts in the first column runs whenever its module is imported. An indented one is in a function,
a `try` or an `if`, and is taken to run only on demand.
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from string import digits

from gpuwheel.wheels.formats.contents import Contents, read_members
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import installed_path

_IMPORT = re.compile(
    r"^(?P<indent>[ \t]*)(?:from[ \t]+(?P<source>[\w.]+)[ \t]+)?import[ \t]+(?P<names>\([^)]*|[^\n#]*)", re.MULTILINE
)
_COMMENT_OR_ALIAS = re.compile(r"#.*|\bas\s+\w+")
_LIBRARY_GLOB = re.compile(r"""["'](?:[^"'\n]{0,200}/)?([\w.-]{0,80}\*[\w.*-]{0,80})["']""")
_LOADS_LIBRARIES = re.compile(r"CDLL|LoadLibrary|load_library|dlopen|pathfinder|LD_LIBRARY_PATH")


class PythonCode:
    """The Python modules of a wheel or a folder. They are read only when they are first needed."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of each module, by its path."""
        names = [member.name for member in self._contents.members if member.name.endswith(".py")]
        return {name: data.decode(errors="replace") for name, data in read_members(self._contents, names)}

    @cached_property
    def run_at_import(self) -> set[str]:
        """The paths of the modules that importing the top-level packages is sure to run."""
        paths = {_module_of(path): path for path in self.sources}
        pending = []
        for module, path in paths.items():
            # A package below a namespace package is at the top as well.
            if "." not in module or (_is_package(path) and paths.keys().isdisjoint(_parent_packages(module))):
                pending.append(module)

        reached = set()
        while pending:
            module_path = paths.get(pending.pop())
            if not module_path or module_path in reached:
                continue
            reached.add(module_path)
            for module, is_unconditional in _imports(module_path, self.sources[module_path]):
                if is_unconditional:
                    pending += [module, *_parent_packages(module)]
        return reached

    def loads_at_import(self, binary: Binary) -> bool:
        """Return whether importing the package is sure to load a binary."""
        return any(is_unconditional and path in self.run_at_import for path, is_unconditional in self._uses(binary))

    def uses(self, binary: Binary) -> bool:
        """Return whether any module imports a binary or names it."""
        return any(self._uses(binary))

    def has(self, pattern: re.Pattern[str]) -> bool:
        """Return whether the text of any module matches a pattern."""
        return any(map(pattern.search, self.sources.values()))

    def may_preload(self, library: str, *other_words: str) -> bool:
        """Return whether a module that loads libraries itself, as with ctypes, mentions a library or another word."""
        stem = library.partition(".so")[0].removeprefix("lib").rstrip(digits)
        words = [stem or library, *other_words]
        for text in self.sources.values():
            if not _LOADS_LIBRARIES.search(text):
                continue
            if any(word in text for word in words) or any(_matching_globs(library, text)):
                return True
        return False

    def _uses(self, binary: Binary) -> Iterator[tuple[str, bool]]:
        """Yield the path of each module that imports or names a binary, with whether it does so unconditionally."""
        module = _module_of(binary.path)
        stem = binary.name.partition(".")[0]
        # A number at the end of the name may be filled in at run time, as in f"libfoo{version}.so".
        word = stem.removeprefix("lib").rstrip(digits) or stem
        number = stem.rpartition(word)[2]
        ending = rf"(?:{re.escape(number)}|\{{\w*\}})"
        in_a_string = re.compile(rf"""["'./](?:lib)?{re.escape(word)}{ending}(?:\.so\b|\.dll\b|["'])""")

        for path, text in self.sources.items():
            offsets = list(_matching_globs(binary.name, text))
            if word in text:
                offsets += [match.start() for match in in_a_string.finditer(text)]
                for name, is_unconditional in _imports(path, text):
                    if name == module:
                        yield path, is_unconditional
            for offset in offsets:
                yield path, starts_its_line(text, offset)


def starts_its_line(text: str, offset: int) -> bool:
    """Return whether the line that contains an offset is code that begins in the first column."""
    line_start = text.rfind("\n", 0, offset) + 1
    return text[line_start] not in " \t#"


def _matching_globs(file_name: str, text: str) -> Iterator[int]:
    """Yield the offset of each string such as "_C*.so" that matches a library's name."""
    if "*" in text and (".so" in text or ".dll" in text or ".pyd" in text):
        for match in _LIBRARY_GLOB.finditer(text):
            if re.search(r"\.(so|dll|pyd)", match[1]) and fnmatchcase(file_name, match[1]):
                yield match.start()


def _imports(path: str, text: str) -> Iterator[tuple[str, bool]]:
    """Yield the absolute name of everything that a module imports, with whether it does so unconditionally."""
    folders = installed_path(path).split("/")[:-1]
    for match in _IMPORT.finditer(text):
        names = re.findall(r"[\w.]+", _COMMENT_OR_ALIAS.sub("", match["names"]))
        is_unconditional = not match["indent"]
        prefix = ""
        if match["source"]:
            package = _absolute_name(match["source"], folders)
            yield package, is_unconditional
            prefix = f"{package}."
        for name in names:
            yield prefix + name, is_unconditional


def _absolute_name(source: str, folders: list[str]) -> str:
    """Return the absolute name of what follows `from` in an import, in a module that lies in `folders`."""
    relative = source.lstrip(".")
    dots = len(source) - len(relative)
    if not dots:
        return source
    parts = [*folders[: len(folders) - dots + 1], relative]
    return ".".join(part for part in parts if part)


def _module_of(path: str) -> str:
    """Return the dotted name by which a file of the wheel is imported."""
    *folders, name = installed_path(path).split("/")
    return ".".join([*folders, name.partition(".")[0]]).removesuffix(".__init__")


def _is_package(path: str) -> bool:
    return path.endswith("/__init__.py")


def _parent_packages(module: str) -> list[str]:
    """Return the packages above a module: `a` and `a.b` for `a.b.c`."""
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]
