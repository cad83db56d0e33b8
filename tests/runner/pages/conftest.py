import pytest
from playwright.sync_api import expect

from gpuwheel.runner.store.runs import Store
from support.stored_runs import serving_runs

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    """One store, with one server, for all the tests of a file."""
    return Store(tmp_path_factory.mktemp("pages") / "data")


@pytest.fixture(scope="module")
def shared_url(shared_store):
    with serving_runs(GPUWHEEL_DATA_DIR=shared_store.root) as (url, _):
        yield url


@pytest.fixture
def tab(browser, shared_url):
    """A page on the shared server. An error in its script fails the test."""
    with browser.new_context(base_url=shared_url) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        yield page
        assert errors == []
