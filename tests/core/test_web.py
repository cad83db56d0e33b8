"""HTTP requests, against servers on loopback."""

import base64
import gzip
import hashlib
import io
import os
import time

import pytest

from gpuwheel.core import web
from support.cli import gpuwheel
from support.projects import make_project
from support.servers import answering, self_signed

BEARER = {"Authorization": "Bearer mine"}
FROM_NETRC = "Basic " + base64.b64encode(b"me:from-netrc").decode()
FINE = (200, {}, b"whole")
CUT_SHORT = (200, {"Content-Length": 100}, b"only a part")
HANG_UP = None


class Script:
    """Gives its answers in turn, repeats the last one, and records the requests."""

    def __init__(self, *answers):
        self._answers = list(answers)
        self.paths = []
        self.credentials = []

    def __call__(self, _method, path, headers, _body):
        self.paths.append(path)
        self.credentials.append(headers.get("Authorization"))
        return self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]


def redirect(target, status=302):
    return status, {"Location": target}, b""


@pytest.fixture(autouse=True)
def _no_settings_of_this_machine(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Record the pauses between tries instead of waiting."""
    recorded = []
    monkeypatch.setattr(time, "sleep", recorded.append)
    return recorded


@pytest.fixture
def _netrc(tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password from-netrc\n")


@pytest.mark.parametrize("fault", [(503, {}, b""), (429, {}, b""), CUT_SHORT, HANG_UP])
def test_a_document_is_fetched_again_after_a_passing_fault(fault):
    with answering(Script(fault, fault, FINE)) as url:
        assert web.fetch(url, {})[0] == b"whole"


def test_a_download_starts_afresh_after_a_cut():
    file = io.BytesIO()
    with answering(Script(CUT_SHORT, FINE)) as url:
        assert web.download(url, {}, file) == hashlib.sha256(b"whole").hexdigest()
    assert file.getvalue() == b"whole"


def test_a_lasting_fault_is_reported_after_three_tries():
    script = Script((500, {}, b"out of order"))
    with answering(script) as url, pytest.raises(web.WebError, match=r"answered 500.*\nout of order"):
        web.fetch(url, {})
    assert len(script.paths) == 3


def test_a_refusal_is_not_tried_again():
    script = Script((404, {}, b""))
    with answering(script) as url, pytest.raises(web.WebError, match="404"):
        web.fetch(url, {})
    assert len(script.paths) == 1


def test_the_pause_that_a_server_asks_for_is_kept(pauses):
    with answering(Script((403, {"Retry-After": 7}, b""), FINE)) as url:
        web.fetch(url, {})
    assert pauses == [7]


def test_a_long_pause_is_left_to_the_user(pauses):
    with answering(Script((429, {"Retry-After": 3600}, b""))) as url, pytest.raises(web.WebError, match="in 3600 s"):
        web.fetch(url, {})
    assert pauses == []


@pytest.mark.parametrize("answer", [(503, {}, b""), redirect("/other", 307), redirect("/other", 302), HANG_UP])
def test_an_upload_is_sent_once(answer):
    script = Script(answer, FINE)
    with answering(script) as url, pytest.raises(web.WebError), web.opened(url, {}, method="POST", body=b"a wheel"):
        pass
    assert script.paths == ["/"]


def test_a_file_that_a_server_calls_gzip_encoded_is_not_unpacked():
    archive = gzip.compress(b"a tar file")
    with answering(Script((200, {"Content-Encoding": "gzip"}, archive))) as url:
        assert web.download(url, {}) == hashlib.sha256(archive).hexdigest()


@pytest.mark.usefixtures("_netrc")
@pytest.mark.parametrize(("headers", "sent"), [({}, FROM_NETRC), (BEARER, "Bearer mine")], ids=["netrc", "header"])
class TestCredentials:
    def test_they_follow_a_redirect_on_the_same_server(self, headers, sent):
        script = Script(redirect("/moved"), FINE)
        with answering(script) as url:
            web.fetch(url, headers, follows_to_other_servers=False)
        assert script.credentials == [sent, sent]

    def test_they_do_not_follow_a_redirect_to_another_server(self, headers, sent):
        second = Script(FINE)
        with answering(second) as elsewhere:
            first = Script(redirect(elsewhere))
            with answering(first) as url:
                web.fetch(url, headers)
        assert first.credentials == [sent]
        assert second.credentials == [None]


def test_a_request_that_may_not_leave_its_server_names_the_target():
    second = Script(FINE)
    with (
        answering(second) as elsewhere,
        answering(Script(redirect(f"{elsewhere}/file?signature=secret"))) as url,
        pytest.raises(web.WebError) as caught,
    ):
        web.fetch(url, {}, follows_to_other_servers=False)
    assert caught.value.message == f"redirects to {elsewhere}/file"
    assert second.paths == []


@pytest.mark.parametrize(("target", "words"), [("/", "without end"), ("file:///absent", "not an http or https URL")])
def test_a_redirect_that_leads_nowhere_is_explained(target, words):
    with answering(Script(redirect(target))) as url, pytest.raises(web.WebError, match=words):
        web.fetch(url, {})


def test_a_token_that_http_forbids_is_not_shown():
    with answering(Script(FINE)) as url, pytest.raises(web.WebError, match="HTTP forbids") as caught:
        web.fetch(url, {"Authorization": "Bearer secret\nmore"})
    assert "secret" not in str(caught.value)


def test_a_proxy_is_used_except_for_the_hosts_in_no_proxy(monkeypatch):
    with answering(Script(FINE)) as direct, answering(Script(HANG_UP)) as behind_the_proxy:
        proxy = Script(redirect(direct))
        with answering(proxy) as proxy_url:
            monkeypatch.setenv("http_proxy", proxy_url)
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            url = behind_the_proxy.replace("127.0.0.1", "localhost") + "/file"
            assert web.fetch(url, {})[0] == b"whole"
    assert proxy.paths == [url]


def test_a_certificate_in_ssl_cert_file_is_trusted(monkeypatch, tmp_path):
    certificate = self_signed(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with answering(Script(FINE), certificate) as url:
        assert web.fetch(url, {})[0] == b"whole"


def test_an_unknown_certificate_is_refused_without_showing_the_url_s_secrets(tmp_path):
    with answering(Script(FINE), self_signed(tmp_path)) as url, pytest.raises(web.WebError) as caught:
        web.fetch(url.replace("//", "//me:secret@") + "/file?signature=secret", {})
    assert "certificate verify failed" in caught.value.message
    assert "secret" not in str(caught.value)


def test_plan_imports_no_http_library(tmp_path):
    report = gpuwheel("plan", cwd=make_project(tmp_path), PYTHONPROFILEIMPORTTIME=1).err
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"requests", "urllib3", "tenacity", "pypi_simple", "http.client"}
