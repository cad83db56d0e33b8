"""The Pythons that setup-python and setup-uv give to a job."""

import shutil
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.runner.context import JobContext
from gpuwheel.toolkits.pythons import interpreter_in
from gpuwheel.toolkits.recipes import python_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.toolkits.uv import uv_environment, uv_program


def interpreter_for(job: JobContext, python: Python) -> Path:
    """Return an interpreter that a job can run, but not change: the running Python, or else conda-forge's."""
    # A distribution's Python has folders of its own choosing, from which no second installation can be made.
    can_be_copied = sys.base_prefix != "/usr" and sys.platlibdir == "lib"
    # The running Python may need libraries of this machine, which a container does not have.
    if python == Python.running() and can_be_copied and not job.in_container:
        return Path(sys.base_prefix, "bin", f"python{python}")
    return interpreter_in(obtain(python_recipe(this_platform(), python)))


def own_installation(job: JobContext, python: Python) -> Path:
    """Make a Python installation, mostly out of links, that the job can install into with pip. Returns its root.

    A virtual environment would not do: `uv pip install --system` and `uvx` pass over one, and take the host's Python.
    """
    # Cache keys often include this path. In a sandbox's own /tmp it can be the same for every job.
    parent = Path("/tmp") if job.maps_tmp else job.folder.root
    path_in_job = parent / "hostedtoolcache" / "Python" / str(python)
    path_on_host = job.path(str(path_in_job))
    if not path_on_host.exists():
        root = Path(tempfile.mkdtemp(dir=job.run.scratch))  # The job cannot change it there while we run it.
        _install_python(python, interpreter_for(job, python), root)
        for script in root.glob("bin/pip*"):
            script.write_bytes(script.read_bytes().replace(bytes(root), bytes(path_in_job)))
        root.chmod(0o755)
        path_on_host.parent.mkdir(parents=True, exist_ok=True)
        root.rename(path_on_host)
    return path_in_job


def _install_python(python: Python, interpreter: Path, root: Path) -> None:
    """Build a Python installation with pip in `root`, from a copy of `interpreter` and links to its libraries."""
    name = f"python{python}"
    prefix = interpreter.parent.parent
    # Python finds its installation from where its program really is, so that must be a copy.
    (root / "bin").mkdir()
    shutil.copy(interpreter, root / "bin" / name)
    for alias in {"python", "python3", f"python{python.version}"} - {name}:
        (root / "bin" / alias).symlink_to(name)
    _link_entries(prefix / "include", root / "include")
    _link_entries(prefix / "lib", root / "lib", exclude=[name, "pkgconfig"])
    _link_entries(prefix / "lib" / "pkgconfig", root / "lib" / "pkgconfig", pattern="python*")
    _link_entries(prefix / "lib" / name, root / "lib" / name, exclude=["site-packages", "EXTERNALLY-MANAGED"])
    (root / "lib" / name / "site-packages").mkdir()

    bundled = [str(wheel) for wheel in sorted(prefix.glob(f"lib/{name}/ensurepip/_bundled/*.whl"))]
    run_own_uv("pip", "install", "--link-mode=copy", "--python", root / "bin" / name, *(bundled or ["pip"]), cwd=root)


def _link_entries(source: Path, target: Path, *, pattern: str = "*", exclude: Collection[str] = ()) -> None:
    """Make the folder `target`, with a link to each entry of `source` that matches `pattern`."""
    target.mkdir()
    for entry in source.glob(pattern):
        if entry.name not in exclude:
            (target / entry.name).symlink_to(entry)


def run_own_uv(*arguments: str | Path, cwd: Path) -> None:
    """Run gpuwheel's uv outside the sandbox, in a folder that no job can write to."""
    process.run([uv_program(), "--quiet", "--no-config", *arguments], env=uv_environment(), cwd=cwd)
