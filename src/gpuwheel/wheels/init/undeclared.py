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
    """Return the projects that setup.py imports, and that `[build-system]` does not list."""
    setup = package.folder / "setup.py"
    table = read_build_system(package.folder)
    modules = [name.partition(".")[0] for name in imports_in(setup, only_certain=True)]
    # A script that asks for NumPy's or pybind11's headers often imports the package only then.
    for name in re.findall(r"\b(numpy|np|pybind11)\.get_include\b", text_of(setup)):
        modules.append("numpy" if name == "np" else name)

    projects = dict.fromkeys(_PROJECTS[module] for module in modules if module in _PROJECTS)
    # pkg_resources needs an old setuptools, whichever one the project lists.
    undeclared = []
    for project in projects:
        if project == _PROJECTS["pkg_resources"] or not table.lists(project):
            undeclared.append(project)
    return undeclared


def undeclared_to_run(package: PackageSurvey) -> list[str]:
    """Return the projects that importing the package needs, and that its dependencies do not list."""
    folder = package.folder
    modules: set[str] = set()
    for file in project_files(folder):
        is_top_level = len(file.parts) == 2 or (len(file.parts) == 3 and file.parts[0] == "src")
        if file.name == "__init__.py" and is_top_level and is_built(file.parent):
            modules.update(_imported_from(folder / file))

    code = (text_of(folder / file) for file in package.facts.files.code if is_own(file))
    if package.kind != "pure" and any(map(_NUMPY_C_API.search, code)):
        modules.add("numpy")
    if package.facts.framework:
        # The build adds a requirement on the framework's release to the wheel.
        modules.discard(package.facts.framework.name)

    declared = _declared_dependencies(package)
    projects = [_PROJECTS[module] for module in modules if module in _PROJECTS]
    return sorted(project for project in projects if name_in(project) not in declared)


def _imported_from(init: Path) -> Iterator[str]:
    """Yield the top-level names that a package always imports, through its own modules too."""
    waiting, seen = [init], {init}
    while waiting:
        file = waiting.pop()
        for module in imports_in(file, only_certain=True):
            # A name may be relative to this file, or start with the package's own.
            own: set[Path] = set()
            for folder in (file.parent, init.parent.parent):
                path = folder / module.replace(".", "/")
                own.update(filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py")))
            waiting += own - seen
            seen |= own
            if not own:
                yield module.partition(".")[0]


def _declared_dependencies(package: PackageSurvey) -> set[str]:
    """Return the names of the package's dependencies.

    Where a script computes them, any name in setup.py, setup.cfg, a requirements file or Poetry's table may be one.
    """
    project = value_at(package.document, "project") or {}
    if project and "dependencies" not in project.get("dynamic", ()):
        return set(map(name_in, project.get("dependencies", ())))

    folder = package.folder
    files = [folder / "setup.cfg", *folder.glob("requirements*.txt"), *folder.glob("requirements/*")]
    texts = [*map(text_of, files), str(value_at(package.document, "tool", "poetry"))]
    listed = re.findall(r"[\w.-]+", "\n".join(texts))
    quoted = re.findall(r"""["']([\w.-]+)[^"'\n]*["']""", text_of(folder / "setup.py"))
    return set(map(name_in, quoted + listed))
