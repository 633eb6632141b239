"""`netc new`"""

from pathlib import Path

import pytest

import netc
from netc.dsl import format_source


def test_the_new_net_is_tidy_and_can_be_trained(command):
    assert command("new tiny").out == "wrote tiny.net; next: netc check tiny.net\n"
    text = Path("tiny.net").read_text()
    assert format_source(text) == text
    summary = netc.load("tiny.net").check()
    assert (summary.net, summary.warnings) == ("tiny", ())
    assert list(summary.modes) == ["infer", "grad", "train"]


@pytest.mark.parametrize(
    ("file", "name"),
    [("my-net.v2", "my_net_v2"), *((x, "model") for x in ("dense", "stage", "for", "3d", "Übung"))],
)
def test_any_file_name_gives_a_net_that_checks(command, file, name):
    assert command(f"new {file}.net").status == 0
    assert netc.load(f"{file}.net").name == name


@pytest.mark.parametrize(
    ("name", "message"),
    [("mine", "exists"), ("link", "exists"), ("absent/a", "can't write"), (".net", "needs a name")],
)
def test_nothing_is_written_over(command, name, message):
    Path("mine.net").write_text("mine")
    Path("link.net").symlink_to("elsewhere")
    done = command(f"new {name}")
    assert (done.status, message in done.err) == (2, True)
    assert sorted(path.name for path in Path().iterdir()) == ["link.net", "mine.net"]
    assert Path("mine.net").read_text() == "mine"
