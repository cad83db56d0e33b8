"""Checks that the files which a module opens beside itself are in the wheel."""

import posixpath
import re
from collections.abc import Iterator

from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.python_code import PythonCode, starts_its_line
from gpuwheel.wheels.formats.contents import Contents

_NAMES = r"""(?P<names>["'][\w./-]+["'](?:\s*[,/]\s*["'][\w./-]+["'])*)"""
_OWN_PATH = r"(?:pathlib\.)?Path\(__file__\)(?:\.resolve\(\)|\.absolute\(\))?"
_OWN_FOLDER = r"(?:os\.path\.)?dirname\((?:(?:os\.path\.)?(?:abs|real)path\(__file__\)|__file__)\)"
_OPENS = r"(?:\bopen|CDLL|LoadLibrary|load_library)\(\s*(?:str\()?"
_READS = r"\)\.(?:read_text|read_bytes)\("
_WRITES = re.compile(r"""[^\n]*?,\s*(?:mode=)?["'][wax]""")
_USES = [
    re.compile(rf"{_OPENS}(?:os\.path\.)?join\({_OWN_FOLDER},\s*{_NAMES}\)"),
    re.compile(rf"{_OPENS}{_OWN_PATH}(?:\.parent\s*/\s*|\.with_name\(){_NAMES}\s*[,)]"),
    re.compile(rf"{_OWN_PATH}(?:\.parent\s*/\s*|\.with_name\(|\.parent\.joinpath\(){_NAMES}{_READS}"),
]


def check_data_files(contents: Contents, code: PythonCode) -> Iterator[Finding]:
    """Report a file that is opened by a fixed name in one expression with `__file__`. Other ways are not followed."""
    present = {member.name for member in contents.members}
    for member in contents.members:
        if not member.text or not {"test", "tests", "examples"}.isdisjoint(member.name.split("/")):
            continue
        for match in (match for pattern in _USES for match in pattern.finditer(member.text)):
            names = re.findall(r"""["']([^"']+)["']""", match["names"])
            path = posixpath.normpath(posixpath.join(posixpath.dirname(member.name), *names))
            if path not in present and not path.startswith("..") and not _WRITES.match(member.text, match.end() - 1):
                is_certain = starts_its_line(member.text, match.start()) and member.name in code.run_at_import
                yield Finding(
                    "file-missing",
                    "error" if is_certain else "warning",
                    f"opens {path}, which the wheel lacks",
                    member.name,
                    "Add it to the package's data files.",
                )
