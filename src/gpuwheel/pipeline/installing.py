"""Decides where the jobs of a workflow install gpuwheel from.

If no source is known, the repository keeps a wheel of gpuwheel, which this module makes.
"""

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
"""The version of Python that runs gpuwheel in those jobs."""
PINS = Path(__file__).with_name("gpuwheel-requirements.txt")
"""The file that pins gpuwheel's dependencies by hash. It is part of the package, so it always suits this release."""
KEPT_WHEEL = f"{KEPT_FOLDER}/gpuwheel-{gpuwheel.__version__}-py3-none-any.whl"

# These files go beside the kept wheel, since most projects have git ignore wheels, and some put them into Git LFS.
_GIT_SETTINGS = {".gitignore": "!*.whl\n", ".gitattributes": "*.whl binary -filter\n"}


def named_source(config: Config) -> str | None:
    """Return `workflow.source`, or else the commit that this gpuwheel was installed from, if it has a public URL."""
    if source := config.table.workflow.source:
        return source

    direct_url = importlib.metadata.distribution("gpuwheel").read_text("direct_url.json")
    origin = json.loads(direct_url or "{}")
    is_from_git = origin.get("vcs_info", {}).get("vcs") == "git"
    if is_from_git and re.fullmatch(r"https://[^@]+", origin["url"]):  # A URL with an @ may have credentials.
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return None


def check_source_is_there(config: Config, root: Path) -> None:
    """Raise an error if `workflow.source` is a path in the repository that a checkout would not have."""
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
    """Return the version to which one of gpuwheel's dependencies is pinned."""
    pin = re.search(rf"^{name}==(\S+)", PINS.read_text(encoding="utf-8"), re.MULTILINE)
    assert pin is not None
    return pin[1]


def keep_wheel(root: Path, *, only_check: bool) -> bool:
    """Update the repository's wheel of gpuwheel to match the running installation. Return whether it was stale."""
    with scratch_folder() as scratch:
        fresh = _pack_own_wheel(scratch)
        is_stale = _checksums(root / KEPT_WHEEL) != _checksums(fresh)
        if is_stale and not only_check:
            _replace_kept_wheel(root, fresh)
    return is_stale


def _replace_kept_wheel(root: Path, fresh: Path) -> None:
    """Copy a wheel of gpuwheel into the repository, and remove the older ones that no workflow names."""
    kept = root / KEPT_WHEEL
    with replacing(kept) as file:
        shutil.copyfile(fresh, file)
    for name, text in _GIT_SETTINGS.items():
        kept.with_name(name).write_text(text, encoding="utf-8")

    for older in set(kept.parent.glob("gpuwheel-*.whl")) - {kept}:
        if not _is_used_by_a_workflow(older, root):
            older.unlink()


def _pack_own_wheel(scratch: Path) -> Path:
    """Pack the running installation of gpuwheel as a wheel, and return its path. It need not have come from one."""
    tree = WheelTree(scratch / "tree")
    installed = importlib.metadata.distribution("gpuwheel")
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
    """Return the CRC of each member of a wheel, or nothing if it cannot be read.

    Wheels are compared by these, since another zlib packs the same files into other bytes.
    """
    try:
        with zipfile.ZipFile(wheel) as archive:
            return {member.filename: member.CRC for member in archive.infolist()}
    except (OSError, zipfile.BadZipFile):
        return {}


def _is_used_by_a_workflow(wheel: Path, root: Path) -> bool:
    return any(wheel.name.encode() in file.read_bytes() for file in root.glob(".github/workflows/*.yml"))
