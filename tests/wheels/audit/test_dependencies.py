"""Tests that the audit finds the libraries that a wheel's dependencies install, using a local index."""

import random

import pytest

from support.cli import gpuwheel
from support.compilers import c_library
from support.servers import answering
from support.wheels import make_wheel


@pytest.fixture
def index(tmp_path):
    """Serves `middle`, which requires `base`, which has libbase.so. Yields its URL, and the sizes of its answers."""
    folder = tmp_path / "index"
    files = {"base/lib/libbase.so": random.Random(0).randbytes(2**21)}
    wheels = {"base": make_wheel(folder, files, name="base")}
    wheels["middle"] = make_wheel(folder, {}, name="middle", tag="py3-none-any", metadata=["Requires-Dist: base"])
    sizes = []

    def answer(_method, path, headers, _body):
        name = path.strip("/").partition("-")[0]
        if name not in wheels:
            return 404, {}, b""
        if not path.endswith(".whl"):
            return (
                200,
                {"Content-Type": "text/html"},
                f'<a href="/{wheels[name].name}">{wheels[name].name}</a>'.encode(),
            )
        content = wheels[name].read_bytes()
        if not headers.get("User-Agent", "").startswith("gpuwheel"):
            return 200, {}, content
        part = content[int(headers["Range"].removeprefix("bytes=")) :]
        sizes.append(len(part))
        return 206, {"Content-Range": f"bytes {len(content) - len(part)}-{len(content) - 1}/{len(content)}"}, part

    with answering(answer) as url:
        yield url, sizes


def findings_of(tmp_path, url, needs, requires, *options, init="import base", expect=0):
    files = {f"demo/{name}.so": c_library(needs=(needs,)) for name in "ab"} | {"demo/__init__.py": init}
    wheel = make_wheel(tmp_path / "dist", files, metadata=[f"Requires-Dist: {requirement}" for requirement in requires])
    env = {"UV_DEFAULT_INDEX": url, "UV_NO_CACHE": "1", "GPUWHEEL_CACHE_DIR": tmp_path / "cache"}
    (file,) = gpuwheel("audit", wheel, "--json", *options, expect=expect, **env).json["files"]
    return [found["code"] for found in file["findings"] if found["code"] != "no-device-code"]


def test_a_library_of_an_indirect_dependency_is_found_without_downloading_it(tmp_path, index):
    url, sizes = index
    assert findings_of(tmp_path, url, "libbase.so", ["middle"]) == []
    assert 0 < sum(sizes) < 2**20


def test_a_library_that_no_dependency_has_is_an_error(tmp_path, index):
    assert findings_of(tmp_path, index[0], "libother.so", ["middle"], expect=1) == ["library-missing"] * 2


def test_a_dependencys_library_has_to_be_loaded_by_something(tmp_path, index):
    assert findings_of(tmp_path, index[0], "libbase.so", ["base"], init="", expect=1) == ["library-unreachable"] * 2


def test_a_dependency_that_the_index_lacks_leaves_the_others_to_be_looked_into(tmp_path, index):
    assert findings_of(tmp_path, index[0], "libbase.so", ["middle", "private"]) == []
    assert findings_of(tmp_path, index[0], "libother.so", ["middle", "private"]) == ["dependencies-unchecked"]


def test_offline_it_is_said_once_that_they_were_not_checked(tmp_path, index):
    url, sizes = index
    assert findings_of(tmp_path, url, "libbase.so", ["middle"], "--offline") == ["dependencies-unchecked"]
    assert sizes == []
