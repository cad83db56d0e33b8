"""Finds the files that a project's build uses, without running any of its code."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.source_tree import project_files
from gpuwheel.wheels.config.pyproject import read_pyproject, value_at

_CODE_SUFFIXES = {
    *(".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".c++", ".h", ".hh", ".hpp", ".hxx", ".h++"),
    *(".inc", ".inl", ".ipp", ".tpp", ".tcc", ".pyx", ".pxd", ".pxi"),
}
# A template is named for the file that a build makes of it, with one of these added, as in driver.pxd.in.
_TEMPLATE_SUFFIX = re.compile(r"(\.(in|tp|tpl|tmpl|templ|template|tempita|src|j2|jinja2?|mako))+$")
_SCRIPT = re.compile(r"CMakeLists\.txt|.*\.cmake|meson\.build|[Mm]akefile|build\.rs")
# The Python files that build backends run by themselves.
_HOOKS = ("setup.py", "hatch_build.py", "pdm_build.py", "build.py")
_NOT_BUILT = re.compile(
    r"(unit)?test(s|ing|_\w+)?|examples?|samples|demos|docs?|bench(es|marks?|marking)?|tutorials?", re.I
)
_VENDORED = re.compile(r"ext|extern(als?)?|third[_-]?party|3rd[_-]?party|vendor(ed)?|deps|submodules", re.I)


@dataclass(frozen=True)
class BuildFiles:
    """A project's build scripts and its code, by their paths below its folder.

    Tests, examples and projects of their own in subfolders are left out, unless a script names their folder.
    """

    root: Path
    scripts: dict[Path, str]
    """Each with its text, without comments."""
    code: tuple[Path, ...]

    @classmethod
    def of(cls, root: Path) -> "BuildFiles":
        files = [file for file in project_files(root) if (root / file).is_file()]
        document = read_pyproject(root)
        scripts = {file: _without_comments(text_of(root / file)) for file in _python_scripts(root, document)}
        others = [file for file in files if _SCRIPT.fullmatch(plain_name(file))]

        projects = {file.parent for file in files if file.name in ("setup.py", "pyproject.toml")} - {Path()}
        folders = {folder for file in files for folder in file.parents}
        aside = projects | {folder for folder in folders if _NOT_BUILT.fullmatch(folder.name)}
        while True:
            reached = [file for file in others if file not in scripts and aside.isdisjoint(file.parents)]
            scripts |= {file: _without_comments(text_of(root / file)) for file in reached}
            text = "\n".join([*scripts.values(), repr(value_at(document, "tool", "scikit-build", "cmake"))])
            named = {folder for folder in aside if _is_named(folder.name, text)}
            if not named:
                break
            aside -= named
        code = (file for file in files if Path(plain_name(file)).suffix in _CODE_SUFFIXES)
        return cls(root, scripts, tuple(file for file in code if aside.isdisjoint(file.parents)))

    def own_scripts(self, ending: str) -> str:
        """Return the text of the scripts whose names end in some way, without those of vendored libraries."""
        return "\n".join(text for file, text in self.scripts.items() if is_own(file) and file.name.endswith(ending))


def is_own(file: Path) -> bool:
    return not any(map(_VENDORED.fullmatch, file.parts[:-1]))


def is_built(folder: Path) -> bool:
    """Say whether a folder's path allows that it holds something other than tests, examples or vendored code."""
    return not any(_NOT_BUILT.fullmatch(part) or _VENDORED.fullmatch(part) for part in folder.parts)


def plain_name(file: Path) -> str:
    """Return the name of a file, or of the file that a template stands for."""
    return _TEMPLATE_SUFFIX.sub("", file.name)


def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""


def imports_in(file: Path, *, only_certain: bool = False) -> list[str]:
    """Return the modules that a Python file imports. With `only_certain`, only those that it always does."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Old scripts are full of invalid escapes.
            tree = ast.parse(text_of(file))
    except (SyntaxError, ValueError):
        return []
    names: list[str] = []
    for node in tree.body if only_certain else ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [node.module] if node.module else []
            names += [f"{node.module}.{alias.name}" if node.module else alias.name for alias in node.names]
    return names


def _python_scripts(root: Path, document: object) -> list[Path]:
    """Return setup.py or its like, a backend in the project's folder, and the project's modules that they import."""
    found = [Path(name) for name in _HOOKS if (root / name).is_file()]
    backend = str(value_at(document, "build-system", "build-backend")).partition(":")[0]
    paths = value_at(document, "build-system", "backend-path")
    folders = [Path(), *(Path(str(path)) for path in (paths if isinstance(paths, list) else ()))]
    found += _files_of(root, folders[1:], backend)
    for script in list(found):
        found += [file for module in imports_in(root / script) for file in _files_of(root, folders, module)]
    return list(dict.fromkeys(found))


def _files_of(root: Path, folders: Sequence[Path], module: str) -> Iterator[Path]:
    path = module.replace(".", "/")
    for folder in folders:
        yield from (folder / name for name in (f"{path}.py", f"{path}/__init__.py") if (root / folder / name).is_file())


def _is_named(folder: str, scripts: str) -> bool:
    name = re.escape(folder)
    if _NOT_BUILT.fullmatch(folder):  # Scripts have such words for other reasons too, as in exclude=["tests"].
        return bool(
            re.search(rf"(add_subdirectory|subdir)\s*\(\W*{name}\b|\b{name}/[\w/*.-]*\.(cu|c|cc|cpp|pyx)\b", scripts)
        )
    return bool(re.search(rf"""[/"'( ]{name}[/"') ]""", scripts))


def _without_comments(text: str) -> str:
    return re.sub(r"(^|\s)#.*", "", text)
