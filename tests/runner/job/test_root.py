"""A job that needs it is root in a system of its own."""

import shutil
import uuid
from pathlib import Path

import pytest

from gpuwheel.runner.machine.throwaway_system import why_unavailable

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable())


@pytest.mark.skipif(not shutil.which("apt-get"), reason="the system is not Debian's")
def test_a_job_installs_a_debian_package_that_neither_the_host_nor_the_next_job_has(repo):
    name = f"greet{uuid.uuid4().hex[:8]}"
    repo.write(
        {
            "package/DEBIAN/control": f"Package: {name}\nVersion: 1\nArchitecture: all\nDescription: greets\n",
            "package/DEBIAN/postinst": f"#!/bin/sh -e\nchown mail:mail /usr/bin/{name}\n",
            f"package/usr/bin/{name}": "#!/bin/sh\necho hello from the package\n",
            "ci/install.sh": """
                chmod -R 755 package
                dpkg-deb --build package greet.deb
                sudo apt-get install ./greet.deb
            """,
        }
    )
    repo.workflow(f"""
        first:
          RUNNER
          steps:
            - uses: actions/checkout@v4
            - run: bash -e ci/install.sh
            - run: {name}
        second:
          needs: first
          RUNNER
          steps:
            - run: sudo true; command -v {name} || echo absent
    """)
    output = repo.run().err
    assert "[first] hello from the package" in output
    assert "[second] absent" in output
    assert not Path("/usr/bin", name).exists()
    assert name not in Path("/var/lib/dpkg/status").read_text()


def test_a_bare_pip_installs_for_the_job_alone(repo):
    repo.workflow("""
        a:
          RUNNER
          steps:
            - run: pip install --quiet cowsay==6.1
            - run: python -c "import cowsay; print('module', cowsay.__file__)"
    """)
    output = repo.run(PATH="/usr/bin:/bin").err
    installed = output.rpartition("[a] module ")[2].splitlines()[0]
    assert installed.endswith("cowsay/__init__.py")
    assert not Path(installed).exists()


def test_root_can_neither_see_nor_uncover_what_the_sandbox_hides(repo):
    repo.workflow(f"""
        a:
          RUNNER
          steps:
            - run: |
                sudo umount /tmp {Path.home()} || echo still covered
                test ! -e {repo.root}/README
                test ! -e /dev/fuse
                test "$(id -u)" = 0
                stat --format=%w /etc/os-release
    """)
    assert "[a] still covered" in repo.run().err


def test_a_need_for_root_that_cannot_be_seen_names_the_option_that_meets_it(repo):
    repo.workflow("""
        a:
          RUNNER
          steps:
            - run: s=su; ${s}do touch /etc/made-by-a-job
    """)
    assert "--root gives every job" in repo.run(expect=1).err
    repo.run("--root")
    assert not Path("/etc/made-by-a-job").exists()
