"""Names a package in the cache, in the same way for all its checkouts."""

import ast
import configparser
from contextlib import suppress
from pathlib import Path

from gpuwheel.core.digests import short_digest
from gpuwheel.wheels.config.packages import Package, normalised

_DECLARATIONS = ("setup.py", "setup.cfg", "pyproject.toml")


def project_key(package: Package) -> str:
    """Return the name under which a package is cached, which is its normalised name.

    If only running its setup.py would tell that name, the key is a digest of the files that declare the package.
    """
    name = package.name or _name_in_setup_py(package.folder) or _name_in_setup_cfg(package.folder)
    if normalised(name):
        return normalised(name)
    return "project-" + short_digest(*(_text_of(package.folder / file) for file in _DECLARATIONS))


def _name_in_setup_py(folder: Path) -> str:
    """Return the literal `name` of the `setup()` call in setup.py, or an empty string."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(_text_of(folder / "setup.py"))):
            match node:
                case ast.Call(func=ast.Name(id="setup") | ast.Attribute(attr="setup")):
                    return _name_given_to(node)
    return ""


def _name_given_to(call: ast.Call) -> str:
    """Return a call's `name` argument if that is a string literal, or else an empty string."""
    for keyword in call.keywords:
        match keyword:
            case ast.keyword(arg="name", value=ast.Constant(value=str(name))):
                return name
    return ""


def _name_in_setup_cfg(folder: Path) -> str:
    """Return the name in setup.cfg's [metadata], or an empty string."""
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        parser.read_string(_text_of(folder / "setup.cfg"))
    return parser.get("metadata", "name", fallback="")


def _text_of(file: Path) -> str:
    """Return a file's text, or an empty string if there is no such file."""
    if not file.is_file():
        return ""
    return file.read_text(encoding="utf-8", errors="replace")
