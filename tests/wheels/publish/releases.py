"""Tagged projects with built files, as the pipeline leaves them for `publish`."""

import io
import json
import os
import subprocess
import sys
import tarfile

from support.cli import git, gpuwheel, write_files
from support.wheels import make_wheel

PYTHON = f"3.{sys.version_info.minor}"
OTHER_PYTHON = "3.13" if PYTHON == "3.12" else "3.12"
TABLE = f'platforms = ["linux-x86_64"]\npython = ["{PYTHON}", "{OTHER_PYTHON}"]\ngpus = ["h100"]\nkernels = false\n'
ONE_TOOLKIT = TABLE + 'cuda = ["13.0"]\n'
TWO_TOOLKITS = TABLE + 'cuda = ["12.8", "13.0"]\n'
TOKEN = "index-secret-1234"


def make_project(folder, release=None, table=ONE_TOOLKIT, tag="v1.0", files=None):
    text = f'[project]\nname = "demo"\nversion = "1.0"\n\n[tool.gpuwheel]\n{table}'
    if release is not None:
        text += "\n[tool.gpuwheel.release]\n" + "".join(f"{key} = {json.dumps(release[key])}\n" for key in release)
    write_files(folder, {"pyproject.toml": text, ".gitignore": "dist\nsite\n", **(files or {})})
    git(folder, "init", "--quiet", "--initial-branch", "main")
    git(folder, "add", ".")
    commit(folder, tag)
    return folder


def commit(project, tag=None):
    git(project, "commit", "--quiet", "--allow-empty", "--message", f"Change {tag}")
    if tag:
        git(project, "tag", tag)
    return git(project, "rev-parse", "HEAD").strip()


def stamped(project, cell, tag, *, package="demo", name=None, version="1.0", text="", **options):
    name = name or package
    stamp = {"format": 1, "project": package, "cell": cell, "toolkit": None, "pythons": [], "gpus": {}, "test": {}}
    files = {
        f"{package}/__init__.py": f"VERSION = {version!r}\n{text}",
        f"{name.replace('-', '_')}-{version}.dist-info/gpuwheel.json": json.dumps(stamp),
    }
    return make_wheel(project / "dist", files, name=name, version=version, tag=tag, **options)


def wheel(project, python=PYTHON, cuda="13.0", **options):
    abi = "cp" + python.replace(".", "")
    return stamped(
        project, f"wheel-linux-x86_64-py{python}-cuda{cuda}", f"{abi}-{abi}-manylinux_2_28_x86_64", **options
    )


def sdist(project, name="demo", version="1.0"):
    info = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n".encode()
    path = project / "dist" / f"{name}-{version}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        member = tarfile.TarInfo(f"{name}-{version}/PKG-INFO")
        member.size = len(info)
        archive.addfile(member, io.BytesIO(info))
    return path


def build(project, version="1.0", variants=None, **options):
    """Replace the built files, and return them in the order of upload. `variants` maps toolkits to suffixes."""
    for old in project.glob("dist/*.*"):
        old.unlink()
    wheels = []
    for python in (PYTHON, OTHER_PYTHON):
        for cuda, variant in (variants or {"13.0": ""}).items():
            naming = {"version": version + variant} if "+" in variant else {"name": "demo" + variant}
            wheels.append(wheel(project, python, cuda, **{"version": version} | naming | options))
    return [*wheels, sdist(project, version=version)]


def actions(project, ref="refs/tags/v1.0"):
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_EVENT_NAME": "push",
        "GITHUB_REF": ref,
        "GITHUB_REF_TYPE": "tag" if ref.startswith("refs/tags/") else "branch",
        "GITHUB_SHA": git(project, "rev-parse", "HEAD").strip(),
    }


def publish(project, *arguments, expect=0, **env):
    """No credentials or destinations of whoever runs the tests get through."""
    theirs = [name for name in os.environ if name.startswith(("UV_PUBLISH_", "ACTIONS_ID_", "GH_TOKEN"))]
    usual = dict.fromkeys(theirs, "") | {"UV_PUBLISH_TOKEN": TOKEN, "GPUWHEEL": "", "GPUWHEEL_ALLOW_PUBLISH": ""}
    return gpuwheel("publish", "--from", "dist", *arguments, cwd=project, expect=expect, **usual | env)


def statuses(result, kind="index"):
    (destination,) = [each for each in result.json["destinations"] if each["kind"] == kind]
    return list(destination["files"].values())


def pip_install(target, *arguments):
    """Return the first line of the installed package."""
    command = [sys.executable, "-m", "pip", "--isolated", "install", "--no-cache-dir", "--disable-pip-version-check"]
    env = os.environ | {"PIP_CONFIG_FILE": os.devnull}
    done = subprocess.run([*command, "--target", target, *arguments], env=env, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return (target / "demo" / "__init__.py").read_text().splitlines()[0]
