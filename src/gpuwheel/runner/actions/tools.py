"""setup-python, setup-uv and Jimver/cuda-toolkit on gpuwheel's toolkits, and node."""

import importlib.metadata
import json
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Collection
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuwheel.core import process
from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.gpus.cuda import find_release
from gpuwheel.gpus.libraries import library_of
from gpuwheel.runner.actions.call import Call
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.programs import conda_program
from gpuwheel.toolkits.pythons import interpreter_in
from gpuwheel.toolkits.recipes import python_recipe, toolchain_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.uv import uv_environment, uv_program

_NEWEST_PYTHON = 15
# With no list, the real action installs the whole toolkit.
_USUAL_LIBRARIES = ("cublas", "cufft", "curand", "cusparse", "cusolver", "nvrtc")


@cache
def node_program(using: str) -> str:
    """Return the system's node if it is new enough and jobs can see it, or else conda-forge's."""
    wanted = max(int(re.sub(r"\D", "", using) or 0), 20)
    system = shutil.which("node", path="/usr/bin:/usr/local/bin")
    if system and int(process.capture([system, "--version"], env={})[1:].partition(".")[0]) >= wanted:
        return system
    return str(conda_program("nodejs", "node", str(wanted)))


def setup_python(call: Call) -> None:
    for version in call.lines("python-version") or _versions_from_file(call) or [str(Python.running())]:
        python = _choose_python(version, free_threaded=call.flag("freethreaded"))
        root = _own_installation(call, python)
        if call.flag("update-environment", default=True):
            call.job.paths.append(str(root / "bin"))
            call.job.env |= dict.fromkeys(("pythonLocation", "Python_ROOT_DIR", "Python3_ROOT_DIR"), str(root))
        full = process.capture([_interpreter(python), "-I", "-V"], env={}).split()[1]
        call.outputs |= {
            "python-version": full + "t" * python.free_threaded,
            "python-path": str(root / "bin" / "python"),
        }
        call.say(f"Python {full} is in {root}")


def setup_uv(call: Call) -> None:
    job = call.job
    folder = Path(tempfile.mkdtemp(dir=job.run.sources.shared))
    program = _uv_of_version(call.text("version", "latest"), folder)
    for name in ("uv", "uvx"):
        shutil.copy(program.with_name(name), folder)
    job.paths.append(str(folder))
    version = process.capture([program, "--version"], env={}).split()[1]
    call.outputs |= {"uv-version": version, "uv-path": str(folder / "uv"), "uvx-path": str(folder / "uvx")}
    python = _choose_python(call.text("python-version", str(Python.running())), free_threaded=False)
    if call.text("python-version"):
        job.env["UV_PYTHON"] = str(_interpreter(python))
    if call.flag("activate-environment"):
        root = Path(tempfile.mkdtemp(prefix="venv-", dir=job.folder.root))
        _uv("venv", "--python", _interpreter(python), root, cwd=root)
        job.env |= {
            "VIRTUAL_ENV": str(root),
            "UV_PROJECT_ENVIRONMENT": str(root),
            "UV_PYTHON": str(root / "bin" / "python"),
        }
        job.paths.append(str(root / "bin"))
    call.say(f"uv {version}")


def _uv_of_version(wanted: str, folder: Path) -> Path:
    """Return gpuwheel's own uv if it is of a version or in a range. Otherwise install another below a folder."""
    try:
        allowed = SpecifierSet(
            f"=={wanted.replace('x', '*')}" if wanted[0].isdigit() else wanted.removeprefix("latest")
        )
    except InvalidSpecifier as error:
        raise InputError(f"cannot set up uv {wanted!r}", remedy="Name a version, or a range such as >=0.9.") from error
    if allowed.contains(importlib.metadata.version("uv")):
        return Path(uv_program())
    _uv("pip", "install", "--python", sys.executable, "--target", folder / "package", f"uv{allowed}", cwd=folder)
    return folder / "package" / "bin" / "uv"


def setup_cuda(call: Call) -> None:
    cuda = find_release(".".join(call.required("cuda")[0].split(".")[:2]))
    try:
        wanted = [
            str(name) for key in ("sub-packages", "non-cuda-sub-packages") for name in json.loads(call.text(key, "[]"))
        ]
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot read the sub-packages: {error}", remedy="""Write them like '["nvcc"]'.""") from error
    stems = [re.sub(r"^lib|[-_]dev$", "", name) for name in wanted] or _USUAL_LIBRARIES
    libraries = [library.name for stem in stems if (library := library_of(f"lib{stem}.so"))]
    recipe = toolchain_recipe(this_platform(), Toolkit("cuda", str(cuda)), libraries=libraries)
    prefix = obtain(recipe).prefix
    env = toolchain.environment(recipe, prefix, {})
    root = Path(env["CUDA_PATH"])
    call.job.paths += dict.fromkeys([str(root / "bin"), str(prefix / "bin")])
    call.job.env |= {name: value for name, value in env.items() if name != "PATH"}
    call.job.env["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(root / "lib64"), call.job.env.get("LD_LIBRARY_PATH")]))
    call.outputs |= {"cuda": call.text("cuda"), "CUDA_PATH": str(root)}
    call.say(f"CUDA {cuda} is in {root}")


def _versions_from_file(call: Call) -> list[str]:
    named = call.text("python-version-file")
    file = call.job.path(named or ".python-version")
    if not named and not file.exists():
        return []
    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix != ".toml":
            # Also the format of .tool-versions. pyenv-virtualenv adds /envs/NAME to the version.
            return re.findall(r"^[ \t]*(?:python +)?((?:\d|pypy)[^\s/]*)", text, re.MULTILINE)
        wanted = tomllib.loads(text).get("project", {}).get("requires-python")
    except (OSError, ValueError) as error:
        remedy = "Check it out first, and save it as UTF-8."
        raise InputError(f"cannot be read: {error}", where=named or file.name, remedy=remedy) from error
    return [str(wanted)] if wanted else []


def _choose_python(text: str, *, free_threaded: bool) -> Python:
    """A patch number is not honoured. A range gives the newest Python in it, as on GitHub's runners."""
    unavailable = InputError(
        f"cannot set up Python {text!r}", remedy="Name a CPython from 3.8 on, in quotes: a bare 3.10 means 3.1."
    )
    if match := re.fullmatch(r"3\.(\d+)(?:\.[\dx*]+)?(t?)(?:-dev|-(?:alpha|beta|rc)\.\d+)?", text):
        if int(match[1]) < 8:
            raise unavailable
        return Python.parse(f"3.{match[1]}{'t' if free_threaded else match[2]}")
    try:
        allowed = SpecifierSet("" if text in ("3", "3.x", "3.*") else re.sub(r"(?<=\d) +", ",", text))
    except InvalidSpecifier as error:
        raise unavailable from error
    for minor in range(_NEWEST_PYTHON, 12 if free_threaded else 7, -1):
        if f"3.{minor}.99" in allowed:
            return Python(minor, free_threaded)
    raise unavailable


def _interpreter(python: Python) -> Path:
    """Only the running Python and conda-forge's are sure to be visible in the sandbox."""
    # A distribution's Python has folders of its own choosing, from which no second installation can be made.
    if python == Python.running() and sys.base_prefix != "/usr" and sys.platlibdir == "lib":
        return Path(sys.base_prefix, "bin", f"python{python}")
    return interpreter_in(obtain(python_recipe(this_platform(), python)))


def _own_installation(call: Call, python: Python) -> Path:
    """Make the job a Python that it can install into, with pip, mostly out of links.

    A virtual environment would not do: `uv pip install --system` and `uvx` pass over one, and take the host's Python.
    """
    job = call.job
    # Cache keys often hold this path. In a sandbox's own /tmp it can be the same for every job.
    seen = Path("/tmp" if job.maps_tmp else job.folder.root, "hostedtoolcache", "Python", str(python))
    place = job.path(str(seen))
    if not place.exists():
        root = Path(tempfile.mkdtemp(dir=job.run.scratch))  # The job cannot change it there while we run it.
        _install_python(python, root)
        for script in root.glob("bin/pip*"):
            script.write_bytes(script.read_bytes().replace(bytes(root), bytes(seen)))
        root.chmod(0o755)
        place.parent.mkdir(parents=True, exist_ok=True)
        root.rename(place)
    return seen


def _install_python(python: Python, root: Path) -> None:
    interpreter, name = _interpreter(python), f"python{python}"
    prefix = interpreter.parent.parent
    # Python finds its installation from where its program really is, so that must be a copy.
    (root / "bin").mkdir()
    shutil.copy(interpreter, root / "bin" / name)
    for alias in {"python", "python3", f"python{python.version}"} - {name}:
        (root / "bin" / alias).symlink_to(name)
    _link_entries(prefix / "include", root / "include")
    _link_entries(prefix / "lib", root / "lib", but=[name])
    _link_entries(prefix / "lib" / name, root / "lib" / name, but=["site-packages", "EXTERNALLY-MANAGED"])
    (root / "lib" / name / "site-packages").mkdir()

    bundled = [str(wheel) for wheel in sorted(prefix.glob(f"lib/{name}/ensurepip/_bundled/*.whl"))]
    _uv("pip", "install", "--link-mode=copy", "--python", root / "bin" / name, *(bundled or ["pip"]), cwd=root)


def _link_entries(source: Path, target: Path, *, but: Collection[str] = ()) -> None:
    target.mkdir()
    for entry in source.glob("*"):
        if entry.name not in but:
            (target / entry.name).symlink_to(entry)


def _uv(*arguments: str | Path, cwd: Path) -> None:
    process.run([uv_program(), "--quiet", "--no-config", *arguments], env=uv_environment(), cwd=cwd)
