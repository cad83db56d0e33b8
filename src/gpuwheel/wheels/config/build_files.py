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
    """The text of each build script, without comments."""
    code: tuple[Path, ...]
    """The C, C++, CUDA and Cython sources and headers."""

    @classmethod
    def of(cls, root: Path) -> "BuildFiles":
        """Find the build scripts and the code of the project in `root`."""
        files = [file for file in project_files(root) if (root / file).is_file()]
        document = read_pyproject(root)
        scripts = {file: _without_comments(text_of(root / file)) for file in _python_scripts(root, document)}
        other_scripts = [file for file in files if _SCRIPT.fullmatch(plain_name(file))]
        cmake_settings = repr(value_at(document, "tool", "scikit-build", "cmake"))

        # A script can bring an excluded folder into the build, and that folder's scripts can bring in more.
        excluded = _folders_outside_build(files)
        while True:
            for file in other_scripts:
                if file not in scripts and excluded.isdisjoint(file.parents):
                    scripts[file] = _without_comments(text_of(root / file))
            text = "\n".join([*scripts.values(), cmake_settings])
            named = {folder for folder in excluded if _is_named(folder.name, text)}
            if not named:
                break
            excluded -= named

        code = (file for file in files if Path(plain_name(file)).suffix in _CODE_SUFFIXES)
        return cls(root, scripts, tuple(file for file in code if excluded.isdisjoint(file.parents)))

    def own_scripts(self, ending: str) -> str:
        """Return the joined text of the scripts whose names end with `ending`, except vendored ones."""
        return "\n".join(text for file, text in self.scripts.items() if is_own(file) and file.name.endswith(ending))


def is_own(file: Path) -> bool:
    """Say whether a file is the project's own, and not part of a vendored library."""
    return not any(map(_VENDORED.fullmatch, file.parts[:-1]))


def is_built(folder: Path) -> bool:
    """Say whether a folder may hold shipped code: its path does not suggest tests, examples or vendored code."""
    return not any(_NOT_BUILT.fullmatch(part) or _VENDORED.fullmatch(part) for part in folder.parts)


def plain_name(file: Path) -> str:
    """Return the name of a file, or of the file that a template stands for."""
    return _TEMPLATE_SUFFIX.sub("", file.name)


def text_of(file: Path) -> str:
    """Return a file's text, or "" if there is no such file. Bytes that are not UTF-8 are replaced."""
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""


def imports_in(file: Path, *, only_certain: bool = False) -> list[str]:
    """Return the modules that a Python file imports. With `only_certain`, only its unconditional top-level imports."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Old scripts are full of invalid escapes.
            tree = ast.parse(text_of(file))
    except (SyntaxError, ValueError):
        return []

    nodes = tree.body if only_certain else ast.walk(tree)
    names: list[str] = []
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module:
            names.append(node.module)
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names += [alias.name for alias in node.names]
    return names


def _folders_outside_build(files: Sequence[Path]) -> set[Path]:
    """Return the folders that a build usually ignores: those of tests, examples and nested projects."""
    nested_projects = {file.parent for file in files if file.name in ("setup.py", "pyproject.toml")} - {Path()}
    folders: set[Path] = set()
    for file in files:
        folders.update(file.parents)
    return nested_projects | {folder for folder in folders if _NOT_BUILT.fullmatch(folder.name)}


def _python_scripts(root: Path, document: object) -> list[Path]:
    """Return a build's Python files: hooks such as setup.py, an in-tree backend, and local modules they import."""
    backend = str(value_at(document, "build-system", "build-backend")).partition(":")[0]
    backend_path = value_at(document, "build-system", "backend-path")
    backend_folders = []
    if isinstance(backend_path, list):
        backend_folders = [Path(str(path)) for path in backend_path]

    scripts = [Path(name) for name in _HOOKS if (root / name).is_file()]
    scripts += _files_of_module(root, backend_folders, backend)
    for script in list(scripts):
        for module in imports_in(root / script):
            scripts += _files_of_module(root, [Path(), *backend_folders], module)
    return list(dict.fromkeys(scripts))


def _files_of_module(root: Path, folders: Sequence[Path], module: str) -> Iterator[Path]:
    """Yield the files in `folders` that an import of `module` could load."""
    path = module.replace(".", "/")
    for folder in folders:
        for name in (f"{path}.py", f"{path}/__init__.py"):
            if (root / folder / name).is_file():
                yield folder / name


def _is_named(folder: str, scripts: str) -> bool:
    """Say whether the text of the build scripts refers to a folder of this name."""
    name = re.escape(folder)
    if _NOT_BUILT.fullmatch(folder):  # Scripts have such words for other reasons too, as in exclude=["tests"].
        return bool(
            re.search(rf"(add_subdirectory|subdir)\s*\(\W*{name}\b|\b{name}/[\w/*.-]*\.(cu|c|cc|cpp|pyx)\b", scripts)
        )
    return bool(re.search(rf"""[/"'( ]{name}[/"') ]""", scripts))


def _without_comments(text: str) -> str:
    return re.sub(r"(^|\s)#.*", "", text)
