"""The cache as an untrusted run sees it: folders of its own, with read-only parts of the real cache inside them.

Everything has its usual path, which toolkits and cached objects depend on. What the run writes stays in
`untrusted/SCOPE/` of the real cache, where only later runs of the same scope find it.
"""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuwheel.core.digests import short_digest
from gpuwheel.core.files import remove_tree, replacing
from gpuwheel.core.locations import cache_dir, cache_folder
from gpuwheel.toolkits.prefix import RECEIPT

_UNUSED_SECONDS = 7 * 86400


def private_mounts(scope: str, shared: Sequence[Path], readable_parts: Sequence[str]) -> list[str]:
    """Return bubblewrap's options that cover each shared folder with the scope's own.

    `readable_parts` name the subfolders that still show through.
    """
    home = cache_folder("untrusted") / scope
    home.mkdir(exist_ok=True)
    home.touch()
    parts = []
    for folder in shared:
        parts += [folder / name for name in readable_parts]
    toolkits, solved = cache_dir() / "toolkits", cache_dir() / "solved"

    # Each folder that we put something into is a mount of its own, so that no job can replace it with a link.
    options = []
    for folder in sorted({*shared, toolkits, solved, *(part.parent for part in parts)}):
        options += ["--bind", str(_private_folder(home, folder)), str(folder)]
    finished_toolkits = [receipt.parent for receipt in toolkits.glob(f"*/{RECEIPT}")]
    for folder in [*parts, *finished_toolkits]:
        if folder.is_dir():
            options += ["--ro-bind", str(folder), str(folder)]
        else:
            options += ["--tmpfs", str(folder), "--remount-ro", str(folder)]

    # Without this machine's solved environments, a project that has no lock might choose other toolkits than the above.
    for solution in solved.glob("*.toml"):
        with replacing(_private_folder(home, solved) / solution.name) as copy:
            shutil.copyfile(solution, copy)
    return options


def remove_unused_scopes() -> None:
    """Remove what pull requests wrote once none of their jobs has started for a week."""
    for home in cache_folder("untrusted").glob("*/"):
        with suppress(FileNotFoundError):
            if home.is_dir() and time.time() - home.stat().st_mtime > _UNUSED_SECONDS:
                remove_tree(home)


def _private_folder(home: Path, folder: Path) -> Path:
    """Create and return the folder below a scope's `home` that is mounted in place of a shared `folder`."""
    private = home / f"{folder.name}-{short_digest(str(folder))}"
    private.mkdir(exist_ok=True)
    return private
