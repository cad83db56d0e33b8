"""What a package's Python code says about its binaries. The code is searched as text, and never parsed or run.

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
    """The modules of a wheel or a folder. They are read when the first question is asked."""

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
        # A package below a namespace package is at the top as well.
        waiting = [module for module in paths if "." not in module]
        waiting += [name for name, path in paths.items() if _is_package(path) and paths.keys().isdisjoint(_above(name))]
        reached = set()
        while waiting:
            path = paths.get(waiting.pop())
            if path and path not in reached:
                reached.add(path)
                for module, is_certain in _imports(path, self.sources[path]):
                    waiting += [module, *_above(module)] if is_certain else []
        return reached

    def loads_at_import(self, binary: Binary) -> bool:
        return any(is_certain and path in self.run_at_import for path, is_certain in self._uses(binary))

    def uses(self, binary: Binary) -> bool:
        """Say whether any module imports a binary or names it."""
        return any(self._uses(binary))

    def has(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.search, self.sources.values()))

    def may_preload(self, library: str, *other_words: str) -> bool:
        """Say whether a module that loads libraries by hand names this one, or has one of some other words."""
        words = [library.partition(".so")[0].removeprefix("lib").rstrip(digits) or library, *other_words]
        loaders = filter(_LOADS_LIBRARIES.search, self.sources.values())
        return any(any(word in text for word in words) or any(_globs_for(library, text)) for text in loaders)

    def _uses(self, binary: Binary) -> Iterator[tuple[str, bool]]:
        """Yield the path of each module that imports or names a binary, with whether it does so in every case."""
        stem = binary.name.partition(".")[0]
        module = _module_of(binary.path)
        # A number at the end of the name may be filled in at run time.
        word = stem.removeprefix("lib").rstrip(digits) or stem
        ending = rf"(?:{re.escape(stem.rpartition(word)[2])}|\{{\w*\}})"
        in_a_string = re.compile(rf"""["'./](?:lib)?{re.escape(word)}{ending}(?:\.so\b|\.dll\b|["'])""")
        for path, text in self.sources.items():
            offsets = list(_globs_for(binary.name, text))
            if word in text:
                offsets += [match.start() for match in in_a_string.finditer(text)]
                yield from ((path, is_certain) for name, is_certain in _imports(path, text) if name == module)
            yield from ((path, starts_its_line(text, offset)) for offset in offsets)


def starts_its_line(text: str, offset: int) -> bool:
    """Say whether the line at an offset is code that begins in the first column."""
    return text[text.rfind("\n", 0, offset) + 1] not in " \t#"


def _globs_for(file_name: str, text: str) -> Iterator[int]:
    """Yield the offset of each string such as "_C*.so" that matches a library's name."""
    if "*" in text and (".so" in text or ".dll" in text or ".pyd" in text):
        for match in _LIBRARY_GLOB.finditer(text):
            if re.search(r"\.(so|dll|pyd)", match[1]) and fnmatchcase(file_name, match[1]):
                yield match.start()


def _imports(path: str, text: str) -> Iterator[tuple[str, bool]]:
    """Yield the full name of all that a module imports, with whether it does so in every case."""
    folders = installed_path(path).split("/")[:-1]
    for match in _IMPORT.finditer(text):
        names = re.findall(r"[\w.]+", _COMMENT_OR_ALIAS.sub("", match["names"]))
        if source := match["source"]:
            relative = source.lstrip(".")
            dots = len(source) - len(relative)
            base = folders[: len(folders) - dots + 1] if dots else []
            package = ".".join(filter(None, [*base, relative]))
            names = [package, *(f"{package}.{name}" for name in names)]
        yield from ((name, not match["indent"]) for name in names)


def _module_of(path: str) -> str:
    *folders, name = installed_path(path).split("/")
    return ".".join([*folders, name.partition(".")[0]]).removesuffix(".__init__")


def _is_package(path: str) -> bool:
    return path.endswith("/__init__.py")


def _above(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]
