"""Finds how a project runs its tests, and what they need."""

import re
from pathlib import Path

from gpuwheel.core.source_tree import project_files
from gpuwheel.wheels.config.build_files import text_of
from gpuwheel.wheels.config.packages import name_in, value_at
from gpuwheel.wheels.init import cibuildwheel
from gpuwheel.wheels.init.survey import PackageSurvey

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST = re.compile(r"^\s*(async )?def test|^class Test|\bunittest\b", re.MULTILINE)
_FOR_TESTS, _FOR_DEVELOPERS = ("test", "tests", "testing"), ("dev", "develop", "development")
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


def command_for_tests(package: PackageSurvey) -> str | None:
    """Return cibuildwheel's test command, or else one that runs pytest on the folder of tests, if there are any."""
    if command := cibuildwheel.setting(package.document, "test-command"):
        text = " && ".join(map(str, command)) if isinstance(command, list) else str(command)
        text = text.replace("{package}", "{project}")
        # cibuildwheel's project is the repository, which may be more than this package.
        if all((package.folder / path).exists() for path in re.findall(r"\{project\}/([\w./-]+)", text)):
            return text
    files = [file for file in project_files(package.folder) if _TEST_FILE.fullmatch(file.name) and file.parts[1:]]
    for name in ("tests", "test"):
        if any(_TEST.search(text_of(package.folder / file)) for file in files if file.parts[0] == name):
            return f"pytest {{project}}/{name}"
    return None


def requirements_of_tests(package: PackageSurvey, command: str) -> list[str]:
    """Return items for `test.requires`: the project's own lists, and what pytest needs in order to start."""
    items, listed = _from_cibuildwheel(package), ""
    if not items:
        items, listed = _own_list(package)
    needed = []
    if "pytest" in command:
        settings = _pytest_settings(package) + f" {command}"
        needed = ["pytest", *(plugin for option, plugin in _PLUGINS.items() if re.search(option, settings))]
    have = {*map(name_in, items), *map(name_in, re.findall(r"[\w.-]+", listed))}
    return [*items, *(name for name in needed if name not in have)]


def _from_cibuildwheel(package: PackageSurvey) -> list[str]:
    extras = [
        name for word in cibuildwheel.words_of(package.document, "test-extras") for name in word.split(",") if name
    ]
    items = [f".[{','.join(extras)}]"] if extras else []
    items += [f"--group {name}" for name in cibuildwheel.words_of(package.document, "test-groups")]
    words = iter(cibuildwheel.words_of(package.document, "test-requires"))
    for word in words:
        item = f"{word} {next(words, '')}" if word in ("-r", "--requirement") else word
        items.append(re.sub(r"\{(project|package)\}/", "", item))
    return items


def _own_list(package: PackageSurvey) -> tuple[list[str], str]:
    """Return the item for the project's list of test requirements, and the text of that list.

    A list for developers counts only if it has pytest.
    """
    extras, groups = (
        value_at(package.document, "project", "optional-dependencies"),
        package.document.get("dependency-groups"),
    )
    setup = text_of(package.folder / "setup.py")
    # Beside a [project] table, setuptools ignores the extras of setup.py unless they are declared as dynamic.
    project = package.document.get("project")
    has_extras_in_setup = "extras_require" in setup and (
        not project or "optional-dependencies" in project.get("dynamic", ())
    )
    lists = []
    for name in (*_FOR_TESTS, *_FOR_DEVELOPERS):
        lists += [(name, f"--group {name}", value_at(groups, name)), (name, f".[{name}]", value_at(extras, name))]
        if has_extras_in_setup and re.search(rf"""["']{name}["']\s*:""", setup):
            lists.append((name, f".[{name}]", "a list that only running setup.py would show"))
        if name == _FOR_TESTS[-1]:
            lists += [(name, f"-r {file}", text_of(package.folder / file)) for file in _REQUIREMENT_FILES]
    for name, item, listed in lists:
        is_likely = "pytest" in str(listed) or (isinstance(listed, str) and "pytest" in setup)
        if listed and (name in _FOR_TESTS or is_likely):
            return [item], str(listed)
    return [], ""


def _pytest_settings(package: PackageSurvey) -> str:
    in_table = value_at(package.document, "tool", "pytest") or ""
    ini_files = (text_of(package.folder / Path(name)) for name in ("pytest.ini", "tox.ini", "setup.cfg"))
    sections = (re.search(r"^\[(tool:)?pytest\]((?:\n(?!\[).*)*)", text, re.MULTILINE) for text in ini_files)
    return "\n".join([str(in_table), *(section[2] for section in sections if section)])
