import shutil
import subprocess
from pathlib import Path

import pytest

from gpuwheel.core.locations import cache_folder
from gpuwheel.core.platforms import this_platform
from gpuwheel.toolkits.recipes import tool_recipe
from gpuwheel.toolkits.store import obtain
from support.cli import write_files


def podman_with_image(tmp_path):
    """Return variables under which podman has one image: this machine's own shell, and whatever is in image/."""
    prefix = obtain(tool_recipe(this_platform(), "podman")).prefix
    settings = {
        "storage.conf": f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/graph"\nrunroot = "{tmp_path}/run"',
        "containers.conf": '[containers]\ndefault_ulimits = []\n[engine]\npull_policy = "never"',
        "home/.config/containers/policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
        "image/etc/marker": "inside the image",
    }
    write_files(tmp_path, settings)
    for program in map(shutil.which, ("sh", "cat", "env")):
        linked = subprocess.check_output(["ldd", program], text=True).split()
        for file, target in [
            (program, f"/bin/{Path(program).name}"),
            *((each, each) for each in linked if each.startswith("/")),
        ]:
            (tmp_path / "image" / target[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, tmp_path / "image" / target[1:])
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin:/usr/sbin", "HOME": str(tmp_path / "home")}
    env |= {"CONTAINERS_CONF": f"{tmp_path}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{tmp_path}/storage.conf"}
    archive = shutil.make_archive(tmp_path / "image", "tar", tmp_path / "image")
    for command in (
        ["import", archive, "localhost/tiny"],
        ["run", "--rm", "--network=host", "localhost/tiny", "/bin/env"],
    ):
        done = subprocess.run([prefix / "bin/podman", *command], env=env, capture_output=True, text=True, check=False)
        if done.returncode:
            pytest.skip(f"podman cannot run containers here: {done.stderr.strip()}")
    return env | {"GPUWHEEL_CACHE_DIR": cache_folder("tests").parent}
