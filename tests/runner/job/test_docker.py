"""Steps that run docker, and the engine that is fetched for them."""

import subprocess

import pytest

from gpuwheel.gpus.detect import Device
from gpuwheel.runner.job.container_settings import container_options
from gpuwheel.runner.machine.container_gpus import gpu_options
from gpuwheel.runner.machine.job_programs import write_job_programs
from support.cli import write_files
from support.containers import podman_with_image


def test_a_step_is_told_which_option_gives_it_docker(repo):
    repo.workflow("a:\n  RUNNER\n  steps: [{run: docker run alpine}]")
    assert "--allow-docker gives it one, and with that all your files" in repo.run(expect=1).err


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["installed", "fetched"])
def test_a_step_runs_containers_that_share_its_folders_and_end_with_the_job(repo, tmp_path, engine):
    env = podman_with_image(tmp_path)
    if engine == "fetched":
        env["PATH"] = "/usr/bin:/bin:/usr/sbin"
    repo.workflow("""
        a:
          RUNNER
          steps:
            - run: |
                echo from tmp > /tmp/note
                docker run -i --network host -w /src -v "$PWD:/src" -v /tmp:/t localhost/tiny sh -c 'cat /t/note > made'
                cat made
                printf 'FROM localhost/tiny\\nRUN cat /etc/marker' | docker build -
                docker run -d --network host localhost/tiny sh -c 'while :; do :; done'
    """)
    assert "[a] from tmp" in repo.run("--allow-docker", **env).err
    assert repo.gpuwheel("engine", "ps", "--all", "--quiet", **env).out == ""


@pytest.mark.parametrize(
    ("typed", "passed_on"),
    [
        ("run --rm -it --gpus all image train --gpus 2", "--rm|-it|--device=/dev/a b|image|train|--gpus|2"),
        ("container run --runtime=nvidia --gpus=1 -e A=1 image", "--device=/dev/a b|-e|A=1|image"),
        ("run -v /tmp/x:/x --name n image -v /tmp:/y", "--volume=/job/tmp/x:/x|--name=n|image|-v|/tmp:/y"),
    ],
)
def test_the_options_of_docker_run_are_made_to_mean_the_jobs_own(tmp_path, typed, passed_on):
    write_job_programs(tmp_path / "bin", sandboxed=True, with_docker=True, like_github=False)
    write_files(tmp_path, {"client": "#!/bin/sh\nprintf '%s|' \"$@\""})
    (tmp_path / "client").chmod(0o755)
    env = {
        "GPUWHEEL_DOCKER": tmp_path / "client",
        "GPUWHEEL_DOCKER_JOB": "/job",
        "GPUWHEEL_DOCKER_TMP": "/job/tmp",
        "GPUWHEEL_DOCKER_GPUS": "'--device=/dev/a b'",
    }
    printed = subprocess.check_output([tmp_path / "bin/docker", *typed.split()], env=env, text=True)
    assert printed == f"run|--label|gpuwheel.job=/job|--pids-limit=-1|{passed_on}|"


def test_a_container_gets_the_driver_that_the_host_loads(tmp_path, monkeypatch):
    files = ["stubs/libcuda.so.1", "driver/libcuda.so.1", "driver/libnvidia-ml.so.1", "driver/libz.so.1"]
    write_files(tmp_path, dict.fromkeys(files, ""))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/stubs:{tmp_path}/driver")
    options = gpu_options([Device("H100", "sm_90", "GPU-1")])
    assert f"--volume={tmp_path}/driver/libcuda.so.1:/usr/lib64/libcuda.so.1:ro" in options
    assert "--env=CUDA_VISIBLE_DEVICES=GPU-1" in options
    assert "libz" not in " ".join(options)


def test_the_usual_options_of_a_gpu_container_need_no_trust():
    written = "--gpus all --ipc host --network=host --device /dev/kfd --group-add video"
    shared_memory, group = container_options(written, is_trusted=False)
    assert shared_memory.startswith("--shm-size=")
    assert group == "--group-add=video"
