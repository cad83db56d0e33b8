"""Finds well-known packages that a project always imports, and does not declare."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuwheel.core.source_tree import project_files
from gpuwheel.wheels.config.build_files import imports_in, is_built, is_own, text_of
from gpuwheel.wheels.config.packages import name_in, value_at
from gpuwheel.wheels.config.project import read_build_system
from gpuwheel.wheels.init.survey import PackageSurvey

# The project behind each module. No other name is guessed, since anyone may own it on an index.
_NAMESAKES = (
    "numpy",
    "scipy",
    "torch",
    "pybind11",
    "nanobind",
    "cffi",
    "packaging",
    "wheel",
    "psutil",
    "ninja",
    "jinja2",
)
_PROJECTS = {name: name for name in _NAMESAKES} | {
    "Cython": "cython",
    "skbuild": "scikit-build",
    "setuptools_rust": "setuptools-rust",
    "setuptools_scm": "setuptools-scm",
    "yaml": "pyyaml",
    "pkg_resources": "setuptools<81",
}
_NUMPY_C_API = re.compile(
    r"^\s*(cimport numpy|from numpy cimport|#\s*include\s*[<\"](numpy/|pybind11/numpy))", re.MULTILINE
)


def undeclared_to_build(package: PackageSurvey) -> list[str]:
    """Return what setup.py imports, and [build-system] does not list."""
    setup, table = package.folder / "setup.py", read_build_system(package.folder)
    modules = [name.partition(".")[0] for name in imports_in(setup, only_certain=True)]
    # A script that asks for NumPy's or pybind11's headers often imports the package only then.
    modules += [
        "numpy" if name == "np" else name
        for name in re.findall(r"\b(numpy|np|pybind11)\.get_include\b", text_of(setup))
    ]
    projects = dict.fromkeys(_PROJECTS[module] for module in modules if module in _PROJECTS)
    return [project for project in projects if project == _PROJECTS["pkg_resources"] or not table.lists(project)]


def undeclared_to_run(package: PackageSurvey) -> list[str]:
    """Return what importing the package imports, and its dependencies do not list."""
    folder = package.folder
    tops = (file for file in project_files(folder) if file.name == "__init__.py" and is_built(file.parent))
    roots = [
        folder / file for file in tops if len(file.parts) == 2 or (len(file.parts) == 3 and file.parts[0] == "src")
    ]
    modules = {module for init in roots for module in _imported_from(init)}
    code = (text_of(folder / file) for file in package.facts.files.code if is_own(file))
    if package.kind != "pure" and any(map(_NUMPY_C_API.search, code)):
        modules.add("numpy")
    if package.facts.framework:
        modules.discard(
            package.facts.framework.name
        )  # The wheel gets a requirement on the release that it is built for.
    declared = _declared_dependencies(package)
    return sorted(
        _PROJECTS[module] for module in modules & _PROJECTS.keys() if name_in(_PROJECTS[module]) not in declared
    )


def _imported_from(init: Path) -> Iterator[str]:
    """Yield the top-level names that a package always imports, through its own modules too."""
    waiting, seen = [init], {init}
    while waiting:
        file = waiting.pop()
        for module in imports_in(file, only_certain=True):
            # A name may be relative to this file, or start with the package's own.
            paths = [folder / module.replace(".", "/") for folder in (file.parent, init.parent.parent)]
            own = {each for path in paths for each in (path.with_suffix(".py"), path / "__init__.py") if each.is_file()}
            waiting += own - seen
            seen |= own
            if not own:
                yield module.partition(".")[0]


def _declared_dependencies(package: PackageSurvey) -> set[str]:
    """Return the names that may be dependencies. Where a script computes them, that is any which it or a list names."""
    project = value_at(package.document, "project") or {}
    if project and "dependencies" not in project.get("dynamic", ()):
        return set(map(name_in, project.get("dependencies", ())))
    lists = [
        package.folder / "setup.cfg",
        *package.folder.glob("requirements*.txt"),
        *package.folder.glob("requirements/*"),
    ]
    quoted = re.findall(r"""["']([\w.-]+)[^"'\n]*["']""", text_of(package.folder / "setup.py"))
    listed = re.findall(
        r"[\w.-]+", "\n".join([*map(text_of, lists), str(value_at(package.document, "tool", "poetry"))])
    )
    return set(map(name_in, [*quoted, *listed]))
