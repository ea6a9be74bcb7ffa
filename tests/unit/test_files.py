"""Output files are written whole or not at all."""

import os

import pytest

from edgegen.builds.files import write_files
from edgegen.errors import EdgegenError


@pytest.mark.parametrize("second", ["folder", "first/inside", "x" * 300 + "/y"])
def test_a_failure_leaves_the_earlier_files(tmp_path, second):
    (tmp_path / "first").write_text("earlier")
    (tmp_path / "folder").mkdir()
    with pytest.raises(EdgegenError, match="Cannot write"):
        write_files({tmp_path / "first": "new", tmp_path / second: "new"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "folder"]
    assert (tmp_path / "first").read_text() == "earlier"


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and links")
def test_links_and_pipes_are_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_files({tmp_path / "link": "new"})
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == "new"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(EdgegenError, match="pipe"):
        write_files({tmp_path / "pipe": "new"})
