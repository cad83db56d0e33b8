"""The static index, as pip reads it."""

import shutil

from wheels.publish.releases import TWO_TOOLKITS, build, commit, make_project, pip_install, publish, statuses

from support.cli import snapshot, write_files
from support.servers import serving

TABLE = TWO_TOOLKITS + 'wheel.naming = "local"\n'
LOCAL = {"12.8": "+cu128", "13.0": "+cu130"}


def test_each_toolkit_has_a_folder_that_keeps_earlier_releases(tmp_path):
    project = make_project(tmp_path / "demo", {"static-index": "site"}, TABLE)
    build(project, variants=LOCAL, metadata=["Requires-Python: >=3.9,<4"])
    publish(project)
    page = project / "site/cu128/demo/index.html"
    assert 'data-requires-python="&gt;=3.9,&lt;4"' in page.read_text()
    page.write_text(page.read_text().replace("<a ", '<a data-yanked="&lt;b&gt;slow" '))

    commit(project, "v1.1")
    build(project, "1.1", LOCAL)
    publish(project)
    assert page.read_text().count('data-yanked="&lt;b&gt;slow"') == 2
    with serving(project / "site") as url:
        assert pip_install(tmp_path / "new", "demo", "--index-url", f"{url}/cu128/") == "VERSION = '1.1+cu128'"
        assert pip_install(tmp_path / "old", "demo==1.0", "--index-url", f"{url}/cu130/") == "VERSION = '1.0+cu130'"


def test_a_fresh_checkout_takes_earlier_releases_from_the_site(tmp_path):
    with serving(tmp_path / "served") as url:
        project = make_project(tmp_path / "demo", {"static-index": "site", "static-index-url": url}, TABLE)
        old = build(project, variants=LOCAL)[0]
        name, content = old.name, old.read_bytes()
        publish(project)
        shutil.move(project / "site", tmp_path / "served")
        commit(project, "v1.1")
        build(project, "1.1", LOCAL)
        result = publish(project, "--json")
    assert f"pip install demo==1.1+cu128 --extra-index-url {url}/cu128/" in result.json["install"]
    assert (project / "site/cu128/demo/index.html").read_text().count("<a ") == 4
    assert (project / "site/files" / name).read_bytes() == content


def test_links_can_lead_to_the_github_release(tmp_path, github):
    release = {"github": True, "static-index": "site", "files-url": github.url + "/acme/demo/releases/download/{tag}"}
    project = make_project(tmp_path / "demo", release, TABLE)
    build(project, variants=LOCAL)
    publish(project, **github.env)
    assert not list((project / "site").rglob("*.whl"))
    with serving(project / "site") as url:
        assert pip_install(tmp_path / "new", "demo", "--index-url", f"{url}/cu130/") == "VERSION = '1.0+cu130'"


def test_a_listed_file_never_changes(tmp_path):
    project = make_project(tmp_path / "demo", {"static-index": "site"})
    build(project)
    publish(project)
    assert statuses(publish(project, "--json"), "static-index") == ["present"] * 2
    before = snapshot(project / "site")
    build(project, text="A = 1")
    assert "the static index has a file of this name with another hash" in publish(project, expect=1).err
    assert snapshot(project / "site") == before


def test_a_page_of_the_user_s_own_is_not_overwritten(tmp_path):
    project = make_project(tmp_path / "demo", {"static-index": "site"})
    build(project)
    write_files(project, {"site/index.html": "Welcome"})
    assert "a page that gpuwheel did not write" in publish(project, expect=1).err
    assert (project / "site/index.html").read_text() == "Welcome"
