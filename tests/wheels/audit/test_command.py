"""Tests the inputs, outputs and exit codes of `gpuwheel audit`."""

import base64
import hashlib

import pytest

from support.cli import gpuwheel, write_files
from support.compilers import c_library, cuda_library
from support.servers import answering, serving
from support.wheels import make_wheel

MARKUP = "demo/[red]<img src=x>|`a`\x1b[2J%0A\n::error::forged.so"


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(
        tmp_path / "dist", {"demo/liba.so": cuda_library("sm_80 compute_80"), "demo/host.so": c_library()}
    )


def test_json_has_the_fixed_fields(wheel):
    (file,) = gpuwheel("audit", wheel, "--gpu", "T4", "--gpu", "a100,h100", "--json", expect=1).json["files"]
    host, library = file["binaries"]
    assert file["path"] == str(wheel)
    assert host["sass"] == []
    assert library["path"] == "demo/liba.so"
    assert library["ptx"] == ["compute_80"]
    assert library["amdgpu"] == []
    assert library["spirv"] is False
    assert "sm_80" in library["sass"]
    assert "libc.so.6" in library["needed"]
    assert library["gpus"] == {"t4": "none", "a100": "native", "h100": "jit"}
    assert [(found["code"], found["severity"], found["binary"]) for found in file["findings"]] == [
        ("gpu-unsupported", "error", "demo/liba.so"),
        ("gpu-jit-only", "warning", "demo/liba.so"),
    ]


def test_the_grid_and_exit_codes(wheel, tmp_path):
    lines = [line.split() for line in gpuwheel("audit", wheel, GPUWHEEL_CACHE_DIR=tmp_path / "unused").out.splitlines()]
    assert lines[2][:5] == ["v100", "t4", "a100", "l4", "h100"]
    assert lines[3][:6] == ["liba.so", "none", "none", "native", "native", "jit"]
    assert not (tmp_path / "unused").exists()
    gpuwheel("audit", wheel, "--gpu", "h100")
    gpuwheel("audit", wheel, "--gpu", "h100", "--strict", expect=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpu", "h10O"], "Did you mean"),
        (["--driver", "12.8"], "nvidia-smi"),
        (["--waive", "rpath-absolut"], "Did you mean 'rpath-absolute'"),
        (["--max-size", "large"], "100 MiB"),
        (["--against", "absent.whl"], "no such file"),
        (["absent.whl"], "no such file"),
    ],
)
def test_bad_usage(wheel, arguments, words):
    assert words in gpuwheel("audit", wheel, *arguments, expect=2).err


def test_folders(wheel, tmp_path):
    write_files(
        tmp_path, {"dist/broken-1-py3-none-any.whl": "", "site/a/lib.so": cuda_library("sm_90"), "site/a.py": ""}
    )
    (tmp_path / "site" / "loop").symlink_to(tmp_path / "site")
    (tmp_path / "site" / "alias.so").symlink_to("a/lib.so")
    (tmp_path / "site" / "outside.so").symlink_to(write_files(tmp_path, {"real.so": c_library()}) / "real.so")
    files = gpuwheel("audit", "dist", "site", "--json", cwd=tmp_path, expect=1).json["files"]
    assert [(file["path"], len(file["binaries"])) for file in files] == [
        ("dist/broken-1-py3-none-any.whl", 0),
        (f"dist/{wheel.name}", 2),
        ("site", 2),
    ]


def test_wheels_in_folders_below_whatever_their_paths_and_case(wheel, tmp_path):
    (expected,) = gpuwheel("audit", wheel, "--json").json["files"]
    names = [f"à l'été [1]/one x/{wheel.name}", f"à l'été [1]/two/{wheel.stem}.WHL"]
    write_files(tmp_path, dict.fromkeys(names, wheel.read_bytes()))
    plain, shouted = gpuwheel("audit", "à l'été [1]", "--json", cwd=tmp_path, expect=1).json["files"]
    assert plain == expected | {"path": names[0]}
    assert shouted["binaries"] == expected["binaries"]
    assert [found["message"] for found in shouted["findings"]] == [
        "its file name ends in .WHL, and installers take only .whl"
    ]


def test_what_many_binaries_share_is_said_once(tmp_path):
    library = c_library(flags="-Wl,-rpath,/build")
    wheel = make_wheel(tmp_path, {f"demo/{number}.so": library for number in range(9)})
    text = gpuwheel("audit", wheel).out
    assert text.count("[rpath-absolute]") == 1
    assert "demo/0.so, like 8 other files, searches /build" in text


def test_a_mistake_in_the_table_does_not_stop_the_audit_of_another_wheel(wheel, tmp_path):
    write_files(tmp_path, {"pyproject.toml": "[tool.gpuwheel]\nnonsense = 1"})
    assert "success" in gpuwheel("audit", wheel, "--gpu", "a100", cwd=tmp_path).out


def test_urls_and_releases(wheel, tmp_path):
    windows = make_wheel(tmp_path / "dist", {}, tag="py3-none-win_amd64")
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    links = f'<a href="/dist/{wheel.name}#sha256={digest}">a</a><a href="/dist/{windows.name}">b</a>'
    write_files(tmp_path, {"simple/demo/index.html": links})
    with serving(tmp_path) as server:
        index = {"UV_DEFAULT_INDEX": f"{server}/simple", "UV_NO_CACHE": "1"}

        def paths(*arguments):
            return [file["path"] for file in gpuwheel("audit", *arguments, "--json", **index).json["files"]]

        assert paths(f"{server}/dist/{wheel.name}?token=secret") == [f"{server}/dist/{wheel.name}"]
        assert paths("demo==1.0", "--against", "demo==1.0") == [wheel.name]
        assert paths("demo==1.0", "--match", "*WIN*") == [windows.name]
        assert "found no wheel" in gpuwheel("audit", "demo==2.0", expect=2, **index).err
        assert "404" in gpuwheel("audit", f"{server}/absent.whl", expect=2).err
        wheel.write_bytes(windows.read_bytes())
        assert "sha256" in gpuwheel("audit", "demo==1.0", expect=2, **index).err


def test_a_release_from_an_index_in_a_folder(wheel, tmp_path):
    page = f'<a href="{wheel.name}">a</a>'
    index = write_files(tmp_path / "mon dépôt", {"demo/index.html": page, f"demo/{wheel.name}": wheel.read_bytes()})
    (file,) = gpuwheel("audit", "demo==1.0", "--json", UV_DEFAULT_INDEX=index.as_uri(), UV_NO_CACHE=1).json["files"]
    assert file["path"] == wheel.name
    assert len(file["binaries"]) == 2


def test_names_stay_text_in_every_view(tmp_path):
    wheel = make_wheel(tmp_path, {MARKUP: cuda_library("sm_90")})
    summary = tmp_path / "summary.md"
    result = gpuwheel("audit", wheel, "--gpu", "t4", expect=1, GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=summary)
    assert "[red]<img" in result.out
    assert "\x1b" not in result.text
    commands = [line for line in result.text.splitlines() if line.lstrip().startswith("::")]
    assert [line.split("::")[1] for line in commands] == [
        "error title=gpuwheel gpu-unsupported",
        "error title=gpuwheel unsafe-path",
    ]
    assert all("%250A" in line for line in commands)

    markdown = gpuwheel("audit", wheel, "--gpu", "t4", "--markdown", expect=1).out
    assert summary.read_text() == markdown
    assert r"\[red\]\<img src=x\>\|\`a\`" in markdown
    assert "| Binary | t4 | Device code |" in markdown


def test_a_name_cannot_become_a_workflow_command(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/::stop-commands::x ##[error]y.so": cuda_library("sm_90")})
    result = gpuwheel("audit", wheel, GITHUB_ACTIONS="true")
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in result.text.splitlines())


def test_json_stays_alone_on_standard_output_under_github_actions(wheel):
    result = gpuwheel("audit", wheel, "--gpu", "t4", "--json", expect=1, GITHUB_ACTIONS="true")
    assert result.json["conclusion"] == "failure"
    assert result.err.startswith("::error title=gpuwheel gpu-unsupported::")


@pytest.mark.parametrize("is_in_url", [True, False])
def test_a_release_is_downloaded_with_the_credentials_of_its_index(wheel, is_in_url):
    def answer(_method, path, headers, _body):
        if headers.get("Authorization") != "Basic " + base64.b64encode(b"me:s3/cret").decode():
            return 401, {}, b""
        if path.endswith(".whl"):
            return 200, {}, wheel.read_bytes()
        return 200, {"Content-Type": "text/html"}, f'<a href="/files/{wheel.name}">a</a>'.encode()

    with answering(answer) as url:
        if is_in_url:
            index = {"UV_DEFAULT_INDEX": url.replace("//", "//me:s3%2Fcret@")}
        else:
            index = {
                "UV_DEFAULT_INDEX": f"ours={url}",
                "UV_INDEX_OURS_USERNAME": "me",
                "UV_INDEX_OURS_PASSWORD": "s3/cret",
            }
        result = gpuwheel("audit", "demo==1.0", UV_NO_CACHE=1, **index)
    assert wheel.name in result.out
    assert "cret" not in result.text
