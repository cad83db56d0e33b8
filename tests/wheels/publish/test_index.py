"""Uploads through uv to pypiserver."""

import base64
import hashlib
import json
import re

import pytest
from wheels.publish.releases import (
    TOKEN,
    TWO_TOOLKITS,
    actions,
    build,
    make_project,
    pip_install,
    publish,
    sdist,
    stamped,
    statuses,
)

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.publish import uploader
from gpuwheel.wheels.publish.simple import SimpleIndex
from support.servers import answering, self_signed


def contents(files):
    return {file.name: file.read_bytes() for file in files}


@pytest.mark.parametrize(
    "fault", [(400, {}, b"Project size too large"), None], ids=["the index refuses", "the connection is cut"]
)
def test_a_release_that_stops_at_its_second_file_completes_on_the_second_try(tmp_path, index, github, fault):
    project = make_project(tmp_path / "demo", {"index": index.url, "github": True})
    files = build(project)
    env = actions(project) | github.env | {"UV_HTTP_RETRIES": 0}
    index.intercept = lambda method, *_: fault if method == "POST" and index.uploads[-1] == files[1].name else False
    first = publish(project, "-v", "--json", expect=1, **env)
    assert statuses(first) == ["sent", "failed", "not-sent"]
    assert "stopped part-way" in first.err
    assert list(index.stored) == [files[0].name]
    assert github.changes == []

    index.intercept, index.uploads = lambda *_: False, []
    second = publish(project, "-v", "--json", **env)
    assert statuses(second) == ["present", "sent", "sent"]
    assert index.uploads == [file.name for file in files[1:]]
    assert index.stored == contents(files)
    assert all(destination["verified"] for destination in second.json["destinations"])
    assert pip_install(tmp_path / "site", "demo", "--index-url", f"{index.url}simple/") == "VERSION = '1.0'"


def test_a_file_with_another_hash_stops_the_release_before_any_upload(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": index.url})
    files = build(project)
    (index.folder / files[-1].name).write_bytes(b"another sdist")
    assert f"{files[-1].name}: the index has a file of this name with another hash" in publish(project, expect=1).err
    assert index.uploads == []


def test_the_quota_counts_what_the_index_holds(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": index.url, "quota": "100 KiB"})
    build(project)
    (index.folder / "demo-0.9.tar.gz").write_bytes(bytes(99 * 1024))
    assert "to the 99.0 KiB there would pass the quota of 100.0 KiB" in publish(project, expect=1).err
    assert index.uploads == []


def test_an_index_that_accepts_a_file_and_does_not_list_it_fails_the_release(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": index.url, "verify-seconds": 1})
    files = build(project)
    index.intercept = lambda method, *_: method == "POST" and len(index.uploads) == 2 and (200, {}, b"")
    assert f"does not list {files[1].name} after 1 s" in publish(project, expect=1).err


def test_an_upload_whose_answer_is_lost_counts_once_the_index_has_it(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": index.url})
    files = build(project)
    index.intercept = lambda method, *rest: method == "POST" and index.forward(method, *rest) and None
    assert statuses(publish(project, "--json", UV_HTTP_RETRIES=0)) == ["sent"] * 3
    assert index.stored == contents(files)


@pytest.mark.parametrize("form", ["json", "no hashes", "shortened names"])
def test_other_forms_of_listing_are_understood(tmp_path, index, form):
    project = make_project(tmp_path / "demo", {"index": index.url})
    first = build(project)[0]
    (index.folder / first.name).write_bytes(first.read_bytes())

    def listing(method, path, *rest):
        if path != "/simple/demo/":
            return False
        if form == "no hashes":
            return 200, {}, re.sub(rb"#sha256=\w+", b"", index.forward(method, path, *rest)[2])
        if form == "shortened names":
            return 200, {}, re.sub(rb">[^<]+</a>", b">demo-1..&gt;</a>", index.forward(method, path, *rest)[2])
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in index.stored.items()}
        files = [
            {"filename": name, "url": f"/packages/{name}", "hashes": {"sha256": digests[name]}} for name in digests
        ]
        return 200, {"Content-Type": "application/vnd.pypi.simple.v1+json"}, json.dumps({"files": files}).encode()

    index.intercept = listing
    assert statuses(publish(project, "--json")) == ["present", "sent", "sent"]


@pytest.mark.parametrize(
    ("kind", "page"),
    [
        ("application/json", b"<html>"),
        ("application/json", b'{"files": [{"filename": 1}]}'),
        ("text/html", b'<meta name="pypi:repository-version" content="2.0">'),
    ],
)
def test_a_listing_that_cannot_be_understood_is_an_error(kind, page):
    with answering(lambda *_: (200, {"Content-Type": kind}, page)) as url, pytest.raises(GpuwheelError) as caught:
        SimpleIndex(f"{url}/", {}).files_of("demo")
    assert caught.value.message == "is not a list of files"


def test_a_redirect_to_another_index_is_not_followed(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": index.url})
    build(project)
    seen = []
    with answering(lambda *request: seen.append(request)) as other:
        away = (303, {"Location": f"{other}/simple/demo/"}, b"")
        index.intercept = lambda _method, path, *_: path == "/simple/demo/" and not index.stored and away
        publish(project)
    assert len(index.stored) == 3
    assert seen == []


def test_an_index_that_cannot_be_read_gets_no_upload(tmp_path, index):
    project = make_project(tmp_path / "demo")
    build(project)
    assert "--check-url" in publish(project, "--index", f"{index.url}upload/", expect=1).err
    assert index.uploads == []


def test_the_token_is_sent_and_never_shown(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": index.url})
    build(project)
    index.intercept = lambda method, *_: method == "POST" and (403, {}, f"{TOKEN} is wrong".encode())
    result = publish(project, "-v", "--json", expect=1, UV_PUBLISH_USERNAME="", UV_PUBLISH_PASSWORD="")
    assert "*** is wrong" in result.err
    assert TOKEN not in result.text
    expected = "Basic " + base64.b64encode(f"__token__:{TOKEN}".encode()).decode()
    assert {headers["Authorization"] for _, _, headers in index.requests} == {expected}


def test_an_empty_token_is_no_token(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": index.url})
    build(project)
    publish(project, UV_PUBLISH_TOKEN="", UV_PUBLISH_USERNAME="me", UV_PUBLISH_PASSWORD="mine")
    assert {headers["Authorization"] for _, _, headers in index.requests} == {"Basic bWU6bWluZQ=="}


def test_without_a_token_uv_trades_the_job_s_identity_for_one(tmp_path, index):
    claims = base64.urlsafe_b64encode(b'{"sub": "repo:acme/demo"}').decode().rstrip("=")
    exchange = {
        "/_/oidc/audience": {"audience": "index"},
        "/identity": {"value": f"e30.{claims}.c2ln"},
        "/_/oidc/mint-token": {"token": "minted-secret"},
        "/_/oidc/burn-token": {},
    }

    def answer(method, path, *rest):
        if (document := exchange.get(path.partition("?")[0])) is None:
            return index.answer(method, path, *rest)
        return 200, {"Content-Type": "application/json"}, json.dumps(document).encode()

    certificate = self_signed(tmp_path)
    with answering(answer, certificate) as url:
        project = make_project(tmp_path / "demo", {"index": "pypi"}, TWO_TOOLKITS)
        files = build(project, variants={"12.8": "-cu12", "13.0": "-cu13"})
        identity = {"ACTIONS_ID_TOKEN_REQUEST_URL": f"{url}/identity?a=b", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "asking"}
        # Attestations would be signed by a public service.
        env = {"UV_PUBLISH_TOKEN": "", "SSL_CERT_FILE": certificate, "UV_PUBLISH_NO_ATTESTATIONS": "true"}
        result = publish(project, "-v", **actions(project), **identity, **env, UV_PUBLISH_URL=url)
    assert index.stored == contents(files)
    sent = {headers["Authorization"] for method, _, headers in index.requests if method == "POST"}
    assert sent == {"Basic " + base64.b64encode(b"__token__:minted-secret").decode()}
    assert "minted-secret" not in result.text
    assert "demo-cu12, demo-cu13, demo are new on PyPI" in result.text


def test_uv_names_its_default_index_whatever_mirror_is_set(monkeypatch, index):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}simple")
    assert re.fullmatch(r"https://[a-z.]+/simple/?", uploader.default_index())
    assert index.requests == []


def test_wheels_with_suffixes_go_to_their_own_projects(tmp_path, index):
    project = make_project(tmp_path / "demo", table=TWO_TOOLKITS)
    files = build(project, variants={"12.8": "-cu12", "13.0": "-cu13"})
    result = publish(project, "--index", index.url, "--json")
    assert index.stored == contents(files)
    assert [line.split()[2] for line in result.json["install"]] == ["demo-cu12==1.0", "demo-cu13==1.0"]


def test_packages_go_up_after_those_that_they_need(tmp_path, index):
    packages = {
        "app/pyproject.toml": '[project]\nname = "app"\ndependencies = ["core"]\n',
        "core/pyproject.toml": '[project]\nname = "core"\n',
    }
    table = 'cuda = ["13.0"]\npackages = ["app", "core"]\n'
    project = make_project(tmp_path / "demo", {"index": index.url}, table, files=packages)
    app = stamped(project, "wheel-app-any", "py3-none-any", package="app", metadata=["Requires-Dist: core>=3"])
    core = stamped(project, "wheel-core-any", "py3-none-any", package="core", version="2.0")
    sdists = [sdist(project, "core", "2.0"), sdist(project, "app")]
    refusal = publish(project, expect=1).err
    assert "the tag v1.0 does not match core 2.0" in refusal
    assert "requires core>=3, but this release has 2.0" in refusal

    stamped(project, "wheel-app-any", "py3-none-any", package="app", metadata=["Requires-Dist: core>=2"])
    with (project / "pyproject.toml").open("a") as file:
        file.write('tag-package = "app"\n')
    publish(project)
    assert index.uploads == [core.name, sdists[0].name, app.name, sdists[1].name]
