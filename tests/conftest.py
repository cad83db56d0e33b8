import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from gpuwheel.core.resources import usable_cores

pytest.register_assert_rewrite("support")

# A shell's background job ignores Ctrl-C, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")


def pytest_xdist_auto_num_workers():
    """Start one worker more than there are cores, since many tests wait for a browser, a server or a download."""
    return usable_cores() + 1


@pytest.fixture(scope="module", autouse=True)
def _own_build_cache(tmp_path_factory):
    """Each file starts with nothing built, and asks no server but its own for NVIDIA's and AMD's toolkits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUWHEEL_BUILD_CACHE_DIR", str(tmp_path_factory.mktemp("build-cache")))
        patch.setenv("GPUWHEEL_NVIDIA_ARCHIVES", "nowhere")
        patch.setenv("GPUWHEEL_AMD_REPOSITORY", "nowhere")
        yield


@pytest.fixture
def repo(tmp_path):
    from support.repository import Repository

    return Repository(tmp_path)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
