"""Finds how a project runs its tests, and what they need."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuwheel.core.source_tree import project_files
from gpuwheel.wheels.config.build_files import text_of
from gpuwheel.wheels.config.packages import name_in, value_at
from gpuwheel.wheels.init import cibuildwheel
from gpuwheel.wheels.init.survey import PackageSurvey

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST = re.compile(r"^\s*(async )?def test|^class Test|\bunittest\b", re.MULTILINE)
_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPERS = ("dev", "develop", "development")
_REQUIREMENT_FILES = (
    *("tests/requirements.txt", "test/requirements.txt", "requirements/test.txt", "requirements/tests.txt"),
    *("requirements-test.txt", "requirements_test.txt", "test-requirements.txt", "test_requirements.txt"),
)
# The plugin behind each option or setting without which pytest would not start, or would not run the tests as meant.
_PLUGINS = {
    r"(^|[\s\"'])(-n|--numprocesses|--dist)\b": "pytest-xdist",
    r"--cov\b": "pytest-cov",
    r"--timeout\b|(^|['\n])timeout['\s]*[=:]": "pytest-timeout",
    r"asyncio_mode": "pytest-asyncio",
    r"--benchmark-": "pytest-benchmark",
    r"--reruns\b": "pytest-rerunfailures",
}


class _RequirementList(NamedTuple):
    """An extra, a dependency group or a file in which a project may list what its tests need."""

    item: str
    """The item of `test.requires` that installs it."""
    content: object
    """A TOML list or a file's text. It is empty or None if the project has no such list."""


def command_for_tests(package: PackageSurvey) -> str | None:
    """Return cibuildwheel's test command, or else one that runs pytest on the folder of tests, if there are any."""
    command = _cibuildwheel_command(package)
    if command is not None:
        return command
    for folder in ("tests", "test"):
        if _has_tests_in(package, folder):
            return f"pytest {{project}}/{folder}"
    return None


def _cibuildwheel_command(package: PackageSurvey) -> str | None:
    """Return cibuildwheel's `test-command`, unless it names a path that the package does not have."""
    command = cibuildwheel.setting(package.document, "test-command")
    if not command:
        return None
    if isinstance(command, list):
        command = " && ".join(map(str, command))
    text = str(command).replace("{package}", "{project}")

    # cibuildwheel's project is the repository, which may be more than this package.
    for path in re.findall(r"\{project\}/([\w./-]+)", text):
        if not (package.folder / path).exists():
            return None
    return text


def _has_tests_in(package: PackageSurvey, folder: str) -> bool:
    """Say whether a top-level folder of the package holds a file with tests that pytest would collect."""
    for file in project_files(package.folder):
        is_test_file = len(file.parts) > 1 and file.parts[0] == folder and _TEST_FILE.fullmatch(file.name)
        if is_test_file and _TEST.search(text_of(package.folder / file)):
            return True
    return False


def requirements_of_tests(package: PackageSurvey, command: str) -> list[str]:
    """Return the items of `test.requires`: the project's own lists, and what pytest needs in order to start."""
    items = _from_cibuildwheel(package)
    mentioned = []
    if not items and (own_list := _own_list(package)):
        items = [own_list.item]
        mentioned = re.findall(r"[\w.-]+", str(own_list.content))

    needed = []
    if "pytest" in command:
        settings = _pytest_settings(package) + f" {command}"
        needed.append("pytest")
        for option, plugin in _PLUGINS.items():
            if re.search(option, settings):
                needed.append(plugin)

    installed = set(map(name_in, items + mentioned))
    return items + [name for name in needed if name not in installed]


def _from_cibuildwheel(package: PackageSurvey) -> list[str]:
    """Translate cibuildwheel's `test-extras`, `test-groups` and `test-requires` into items of `test.requires`."""
    items = []
    extras = []
    for word in cibuildwheel.words_of(package.document, "test-extras"):
        extras += [name for name in word.split(",") if name]
    if extras:
        items.append(f".[{','.join(extras)}]")

    items += [f"--group {name}" for name in cibuildwheel.words_of(package.document, "test-groups")]

    words = iter(cibuildwheel.words_of(package.document, "test-requires"))
    for item in words:
        if item in ("-r", "--requirement"):
            item += " " + next(words, "")
        items.append(re.sub(r"\{(project|package)\}/", "", item))
    return items


def _own_list(package: PackageSurvey) -> _RequirementList | None:
    """Return the project's list of test requirements, or None. A list for developers counts only if it has pytest."""
    setup = text_of(package.folder / "setup.py")
    for name in _FOR_TESTS:
        for found in _lists_named(package, name, setup):
            if found.content:
                return found

    for file in _REQUIREMENT_FILES:
        if text := text_of(package.folder / file):
            return _RequirementList(f"-r {file}", text)

    for name in _FOR_DEVELOPERS:
        for found in _lists_named(package, name, setup):
            is_in_setup = isinstance(found.content, str)
            if found.content and ("pytest" in str(found.content) or (is_in_setup and "pytest" in setup)):
                return found
    return None


def _lists_named(package: PackageSurvey, name: str, setup: str) -> Iterator[_RequirementList]:
    """Yield the dependency group and the extras that could have this name. `setup` is the text of setup.py."""
    document = package.document
    yield _RequirementList(f"--group {name}", value_at(document, "dependency-groups", name))
    yield _RequirementList(f".[{name}]", value_at(document, "project", "optional-dependencies", name))

    if "extras_require" in setup and re.search(rf"""["']{name}["']\s*:""", setup):
        # Beside a [project] table, setuptools ignores the extras of setup.py unless they are declared as dynamic.
        project = document.get("project")
        if not project or "optional-dependencies" in project.get("dynamic", ()):
            yield _RequirementList(f".[{name}]", "a list that only running setup.py would show")


def _pytest_settings(package: PackageSurvey) -> str:
    """Return the text of pytest's settings, from pyproject.toml and from the INI files that pytest reads."""
    texts = [str(value_at(package.document, "tool", "pytest") or "")]
    for name in ("pytest.ini", "tox.ini", "setup.cfg"):
        section = re.search(r"^\[(tool:)?pytest\]((?:\n(?!\[).*)*)", text_of(package.folder / name), re.MULTILINE)
        if section:
            texts.append(section[2])
    return "\n".join(texts)
