"""Secret files and JUnit reports, as people and their tools write them."""

import pytest

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError
from gpuwheel.core.junit import read_report
from gpuwheel.runner.request import read_pairs


def test_a_secret_file_is_read_like_a_dot_env_file(tmp_path):
    lines = ["\ufeff# note", "export A = 1 # why", 'B="x # y" # why', "C=p#q", "D= # unset", "E='1", "2'", "F=#é "]
    (tmp_path / "s").write_bytes("\r\n".join(lines).encode())
    assert read_pairs(tmp_path / "s") == {"A": "1", "B": "x # y", "C": "p#q", "D": "", "E": "1\n2", "F": "#é"}


@pytest.mark.parametrize("quote", ["", "'", '"'])
@pytest.mark.parametrize("value", ["${HOME}", "$HOME", r"C:\new\table", "two\\\\", "last\\", "a=b"])
def test_a_secret_is_literal_text(tmp_path, quote, value):
    (tmp_path / "s").write_text(f"A={quote}{value}{quote}\nB=next\n")
    assert read_pairs(tmp_path / "s") == {"A": value, "B": "next"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'A=1\nB="hush\n', "s:2: is not NAME=VALUE"),
        (b"A=1\r\n\r\n\r\nhush\r\n", "s:4: is not NAME=VALUE"),
        (b"KEY=first\nhush+/==\n", "s:2: is not NAME=VALUE"),
        ("A=hush".encode("utf-16"), "is not UTF-8"),
        ("A=hush".encode("utf-16-le"), "s:1: is not NAME=VALUE"),
    ],
)
def test_a_secret_file_that_cannot_be_read_is_not_quoted(tmp_path, content, words):
    (tmp_path / "s").write_bytes(content)
    with pytest.raises(InputError, match=words) as caught:
        read_pairs(tmp_path / "s")
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_verdicts_and_times_of_several_runners(tmp_path, encoding):
    report = """<testsuite>
        <testcase name="é" time="0,5"/>
        <testcase name="disabled" status="notrun" time="NaN"/>
        <testcase name="teardown" time="1,234.5"><skipped message="s"/><error message="e"/></testcase>
    </testsuite>"""
    (tmp_path / "r.xml").write_text(report, encoding=encoding, newline="\r\n")
    assert [(case.name, case.verdict, case.message, case.seconds) for case in read_report(tmp_path / "r.xml")] == [
        ("é", "passed", "", 0.5),
        ("disabled", "skipped", "", 0),
        ("teardown", "failed", "e", 1234.5),
    ]


def test_reports_that_would_exhaust_the_reader(tmp_path):
    file = tmp_path / "r.xml"
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    for text in (
        f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><testsuite><testcase name="&e10;"/></testsuite>',
        "<testsuite>" * 5000 + "</testsuite>" * 5000,
    ):
        file.write_text(text)
        with pytest.raises(InputError, match="is not a JUnit report"):
            read_report(file)
    with file.open("wb") as stream:
        stream.truncate(limits.JUNIT_BYTES + 1)
    with pytest.raises(InputError, match="larger than 64 MiB"):
        read_report(file)


def test_an_output_past_the_limit_fails_its_step_and_is_not_cut(repo):
    repo.workflow("""
        a:
          RUNNER
          steps:
            - run: (printf large=; head -c 17000000 /dev/zero | tr '\\0' x) >> "$GITHUB_OUTPUT"
    """)
    assert "over 16 MiB to GITHUB_OUTPUT" in repo.run(expect=1).err
