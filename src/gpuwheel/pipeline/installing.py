"""Where the jobs of a workflow get gpuwheel from, and the wheel of it that a repository keeps if no place is named."""

import importlib.metadata
import json
import re
import shutil
import zipfile
from pathlib import Path

import gpuwheel
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import replacing
from gpuwheel.core.git import git_succeeds
from gpuwheel.core.locations import KEPT_FOLDER
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.formats.wheel_tree import WheelTree

PYTHON = "3.12"
"""The Python that gpuwheel runs on there."""
PINS = Path(__file__).with_name("gpuwheel-requirements.txt")
"""gpuwheel's dependencies with their hashes. Being part of the package, they always suit the release at hand."""
KEPT_WHEEL = f"{KEPT_FOLDER}/gpuwheel-{gpuwheel.__version__}-py3-none-any.whl"

# Most projects have git ignore wheels, and some put them into Git LFS.
_GIT_SETTINGS = {".gitignore": "!*.whl\n", ".gitattributes": "*.whl binary -filter\n"}


def named_source(config: Config) -> str | None:
    """Return `workflow.source`, or else the commit that this gpuwheel was installed from, if it has a public URL."""
    if source := config.table.workflow.source:
        return source
    origin = json.loads(importlib.metadata.distribution("gpuwheel").read_text("direct_url.json") or "{}")
    if origin.get("vcs_info", {}).get("vcs") == "git" and re.fullmatch(r"https://[^@]+", origin["url"]):
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return None


def check_source_is_there(config: Config, root: Path) -> None:
    """Refuse a `workflow.source` in the repository that a checkout would not have."""
    source = config.table.workflow.source or ""
    if not source.startswith("./"):
        return
    if not (root / source).exists():
        problem = "is not in the repository"
    elif git_succeeds(root, "check-ignore", "--quiet", "--", source):
        problem = "is ignored by git"
    else:
        return
    remedy = "Commit it, or remove the key: `generate` then keeps a wheel of gpuwheel in the repository."
    raise InputError(f"{source} {problem}, so no job could start", where=config.where("workflow.source"), remedy=remedy)


def pinned_version(name: str) -> str:
    pin = re.search(rf"^{name}==(\S+)", PINS.read_text(encoding="utf-8"), re.MULTILINE)
    assert pin is not None
    return pin[1]


def keep_wheel(root: Path, *, only_check: bool) -> bool:
    """Bring the repository's wheel of gpuwheel up to date with the one that runs. Return whether it was not."""
    kept = root / KEPT_WHEEL
    with scratch_folder() as scratch:
        fresh = _own_wheel(scratch)
        is_stale = _checksums(kept) != _checksums(fresh)
        if is_stale and not only_check:
            with replacing(kept) as file:
                shutil.copyfile(fresh, file)
            for name, text in _GIT_SETTINGS.items():
                kept.with_name(name).write_text(text, encoding="utf-8")
            for older in set(kept.parent.glob("gpuwheel-*.whl")) - {kept}:
                if not _is_used_by_a_workflow(older, root):
                    older.unlink()
    return is_stale


def _own_wheel(scratch: Path) -> Path:
    """Pack the running installation, which need not have come from a wheel."""
    tree, installed = WheelTree(scratch / "tree"), importlib.metadata.distribution("gpuwheel")
    shutil.copytree(
        Path(gpuwheel.__file__).parent, tree.root / "gpuwheel", ignore=shutil.ignore_patterns("__pycache__")
    )
    files = {name: installed.read_text(name) for name in ("METADATA", "entry_points.txt", "licenses/LICENSE")}
    files["WHEEL"] = "Wheel-Version: 1.0\nGenerator: gpuwheel\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    for name, text in files.items():
        file = tree.root / f"gpuwheel-{gpuwheel.__version__}.dist-info" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes((text or "").encode())
    return tree.pack(scratch / "wheel")


def _checksums(wheel: Path) -> dict[str, int]:
    """Another zlib packs the same files into other bytes, so the members are compared."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            return {member.filename: member.CRC for member in archive.infolist()}
    except (OSError, zipfile.BadZipFile):
        return {}


def _is_used_by_a_workflow(wheel: Path, root: Path) -> bool:
    return any(wheel.name.encode() in file.read_bytes() for file in root.glob(".github/workflows/*.yml"))
