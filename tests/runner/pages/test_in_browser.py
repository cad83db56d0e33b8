"""The pages in Chromium."""

import hashlib
import json
import re
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.stored_runs import serving_runs

MARKUP = "<img src=x onerror=alert(1)><b class=planted>"


@pytest.fixture
def page(browser, repo):
    """Any error, refusal by the security policy, or request to another server fails the test."""
    with serving_runs(**repo.env) as (url, _), browser.new_context(base_url=url) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((url, "file:")) or faults.append(request.url))
        yield page
        assert faults == []


def test_a_live_run_is_followed_cancelled_and_run_again(repo, page):
    repo.workflow("""
        first:
          RUNNER
          steps:
            - run: for n in $(seq 600); do echo "tick $n"; [ $GITHUB_RUN_ATTEMPT = 2 ] && break; sleep 0.2; done
        second:
          needs: first
          RUNNER
          steps: [{run: "true"}]
    """)
    child = repo.start(until="tick 1")
    page.goto("/")
    page.get_by_role("link", name="A change").click()
    expect(page.locator(".group", has_text="second")).to_contain_text("waiting")
    page.get_by_role("link", name="first: running").click()
    shown = page.locator(".line").count()
    expect(page.locator("#log")).to_contain_text(f"tick {shown + 3}")

    page.get_by_role("button", name="Cancel").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#conclusion")).to_contain_text("cancelled")
    assert json.loads(child.communicate()[0])["conclusion"] == "cancelled"
    expect(page.get_by_role("heading", name="Annotations")).to_contain_text("3, from 1 cause")

    page.get_by_role("button", name="Rerun all").click()
    expect(page.locator("#conclusion")).to_contain_text("success")
    page.get_by_role("link", name="1", exact=True).click()
    expect(page.locator("#conclusion")).to_contain_text("cancelled")


def test_from_a_failed_cell_to_its_line_its_test_and_its_artifact(repo, page):
    report = '<testsuite><testcase classname="m" name="test_gil">%s</testcase><testcase name="test_fine"/></testsuite>'
    repo.write({"report.txt": report})
    repo.workflow(r"""
        test:
          RUNNER
          strategy: {fail-fast: false, matrix: {python: ["3.13", "3.14t"], cuda: [12, 13]}}
          env: {BAD: "${{ matrix.python == '3.14t' && '<failure message=\"held\"/>' || '' }}"}
          steps:
            - uses: actions/checkout@v4
            - {name: Prepare, run: seq 3000; echo wheel > a.bin}
            - {uses: actions/upload-artifact@v4, with: {name: "wheel-${{ strategy.job-index }}", path: a.bin}}
            - name: Test
              run: |
                mkdir $GPUWHEEL_REPORTS; printf "$(cat report.txt)" "$BAD" > $GPUWHEEL_REPORTS/junit.xml
                printf '::group::Details\nhidden\n::endgroup::\n\033[31mred\033[0m plain\n'; [ -z "$BAD" ]
    """)
    artifacts = repo.run(expect=1).json["artifacts"]
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/runs/1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator(".pattern")).to_have_text("fails only on python 3.14t")
    expect(page.locator(".grid tr")).to_have_count(3)

    page.get_by_label("Filter artifacts by name").fill("WHEEL 2")
    with page.expect_download() as download:
        page.get_by_role("link", name=re.compile("Download")).click()
    with zipfile.ZipFile(download.value.path()) as archive:
        listed = [(name, hashlib.sha256(archive.read(name)).hexdigest()) for name in archive.namelist()]
    assert hashlib.sha256(json.dumps(listed, separators=(",", ":")).encode()).hexdigest() == artifacts[2]["sha256"]
    page.locator(".artifact:visible .name").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="a.bin").click()
    expect(page.locator(".artifact:visible")).to_contain_text(
        hashlib.sha256(Path(download.value.path()).read_bytes()).hexdigest()
    )

    page.get_by_role("link", name="m.test_gil").click()
    assert [mark.get_attribute("aria-label") for mark in page.locator(".items .mark").all()] == ["failed"] * 2 + [
        "passed"
    ] * 2
    page.get_by_role("link", name="test (3.14t, 12)").click()
    expect(page.locator(".line .c1")).to_have_text("red")
    expect(page.locator(".line .c1")).to_be_visible()
    expect(page.get_by_text("hidden", exact=True)).to_be_hidden()
    page.get_by_label("Search the whole log").fill("777")
    page.keyboard.press("Enter")
    page.locator("#matches a").first.click()
    expect(page.locator(".line:target code")).to_have_text("777")
    expect(page.locator(".line:target")).to_be_in_viewport()


def test_markup_stays_text_in_every_field(repo, page, tmp_path):
    quoted = json.dumps(MARKUP)
    audit = {
        "audits": [
            {"name": MARKUP, "size": 1, "verdicts": {MARKUP: {MARKUP: MARKUP}}, "bytes_by_architecture": {MARKUP: 1}}
        ]
    }
    escaped = MARKUP.replace("<", "&lt;")
    repo.write(
        {
            "audit.json": json.dumps(audit),
            "a.xml": f'<testsuite><testcase name="{escaped}"><failure message="{escaped}"/></testcase></testsuite>',
        }
    )
    jobs = f"""
        a:
          name: "${{{{ matrix.x }}}}${{{{ matrix.y }}}}"
          RUNNER
          strategy: {{fail-fast: false, matrix: {{x: [{quoted}, b], y: [{quoted}, c]}}}}
          env: {{M: {quoted}}}
          steps:
            - uses: actions/checkout@v4
            - uses: actions/upload-artifact@v4
              with: {{name: "' onclick=alert(1) &amp; ${{{{ strategy.job-index }}}}", path: a.xml}}
            - name: {quoted}
              run: |
                mkdir $GPUWHEEL_REPORTS; cp audit.json a.xml $GPUWHEEL_REPORTS
                echo "$M"; echo "::group::$M"; echo "::error file=$M,title=x$M::$M"
                echo "$M [link](javascript:alert(1)) ![image](http://127.0.0.1:1/a.png)" >> $GITHUB_STEP_SUMMARY; false
    """
    repo.workflow(jobs, f"on: push\nrun-name: {quoted}")
    repo.run("--ref", "<b>", "--repository", f"{MARKUP}/x", expect=1)
    repo.gpuwheel("runs", "report", "1", "-o", tmp_path / "report.html")
    page.goto("/runs/1")
    links = [page.locator(selector).first.get_attribute("href") for selector in (".cell", "a[href*='/test']")]
    for address in (
        "/",
        f"/?text={MARKUP}&ref=%22{MARKUP}",
        "/runs/1",
        "/runs/1/usage",
        links[0] + f"?q={MARKUP}",
        links[1],
        (tmp_path / "report.html").as_uri(),
    ):
        page.goto(address)
        assert page.locator("img, .planted, [onclick], [href^=javascript]").count() == 0, address
        assert "?text" in address or MARKUP in page.locator("main").inner_text(), address
