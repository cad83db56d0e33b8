"""Checks that the files which a module opens beside itself are in the wheel."""

import posixpath
import re
from collections.abc import Iterator

from gpuwheel.wheels.audit.findings import Finding, error_if
from gpuwheel.wheels.audit.python_code import PythonCode, starts_its_line
from gpuwheel.wheels.formats.contents import Contents, Member

_SKIPPED_FOLDERS = {"test", "tests", "examples"}

_NAMES = r"""(?P<names>["'][\w./-]+["'](?:\s*[,/]\s*["'][\w./-]+["'])*)"""
_OWN_PATH = r"(?:pathlib\.)?Path\(__file__\)(?:\.resolve\(\)|\.absolute\(\))?"
_OWN_FOLDER = r"(?:os\.path\.)?dirname\((?:(?:os\.path\.)?(?:abs|real)path\(__file__\)|__file__)\)"
_OPENS = r"(?:\bopen|CDLL|LoadLibrary|load_library)\(\s*(?:str\()?"
_READS = r"\)\.(?:read_text|read_bytes)\("
_WRITES = re.compile(r"""[^\n]*?,\s*(?:mode=)?["'][wax]""")
_USES = [
    # Matches `open(os.path.join(os.path.dirname(__file__), "name"))`.
    re.compile(rf"{_OPENS}(?:os\.path\.)?join\({_OWN_FOLDER},\s*{_NAMES}\)"),
    # Matches `open(Path(__file__).parent / "name")`.
    re.compile(rf"{_OPENS}{_OWN_PATH}(?:\.parent\s*/\s*|\.with_name\(){_NAMES}\s*[,)]"),
    # Matches `(Path(__file__).parent / "name").read_text()`.
    re.compile(rf"{_OWN_PATH}(?:\.parent\s*/\s*|\.with_name\(|\.parent\.joinpath\(){_NAMES}{_READS}"),
]


def check_data_files(contents: Contents, code: PythonCode) -> Iterator[Finding]:
    """Report the files that a module reads from its own folder, and that are not in the wheel.

    Only a fixed name in one expression with `__file__` is recognised. Other ways to build a path are not followed.
    """
    present = {member.name for member in contents.members}
    for member in contents.members:
        if not member.text or not _SKIPPED_FOLDERS.isdisjoint(member.name.split("/")):
            continue
        for path, offset in _files_read_by(member):
            if path in present or path.startswith(".."):
                continue
            fails_at_import = starts_its_line(member.text, offset) and member.name in code.run_at_import
            message = f"opens {path}, which the wheel lacks"
            remedy = "Add it to the package's data files."
            yield Finding("file-missing", error_if(fails_at_import), message, member.name, remedy)


def _files_read_by(module: Member) -> Iterator[tuple[str, int]]:
    """Yield the path in the wheel of each file that a module opens to read, with the offset of that expression."""
    folder = posixpath.dirname(module.name)
    for pattern in _USES:
        for match in pattern.finditer(module.text):
            if _WRITES.match(module.text, match.end() - 1):
                continue
            names = re.findall(r"""["']([^"']+)["']""", match["names"])
            yield posixpath.normpath(posixpath.join(folder, *names)), match.start()
