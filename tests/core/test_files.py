import os

from gpuwheel.core.files import evict


def test_the_least_recently_used_entries_go_with_their_labels(tmp_path):
    for age, name in enumerate("bca"):
        (tmp_path / f"{name}.json").touch()
        (tmp_path / f"{name}.tar").write_bytes(b"1234")
        os.utime(tmp_path / f"{name}.tar", (0, 100 - age))
    evict(tmp_path.glob("*.tar"), 8, beside=".json")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b.json", "b.tar", "c.json", "c.tar"]
