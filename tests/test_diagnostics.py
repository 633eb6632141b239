"""Wrong programs get a clear message, and nothing gets a traceback."""

import json
from pathlib import Path

import mutations
import pytest

from netc import dsl
from netc.graph.errors import NetcError

ERRORS = Path(__file__).parent / "errors"


def refusal(text, **consts):
    with pytest.raises(NetcError) as caught:
        dsl.loads(text, consts).elaborate(training=True)
    return str(caught.value)


def net(body):
    return f"net n(x: [4]) {{ {body} }}"


@pytest.mark.parametrize("path", sorted(ERRORS.glob("*.net")), ids=lambda path: path.stem)
def test_each_wrong_program_gets_the_message_beside_it(path, monkeypatch):
    monkeypatch.chdir(ERRORS)
    with pytest.raises(dsl.Diagnostic) as caught:
        dsl.load(path.name).elaborate(training=True)
    assert f"{caught.value}\n" == path.with_suffix(".txt").read_text(encoding="utf-8")
    assert all(mistake.help for mistake in caught.value.each())


@pytest.mark.parametrize(
    ("character", "name"),
    [
        ("“", "left double quotation mark"),
        ("’", "right single quotation mark"),
        ("−", "minus sign"),
    ],
)
def test_a_word_processors_character_is_named(character, name):
    message = refusal(net(f"x * {character}1"))
    assert f"U+{ord(character):04X} ({name})" in message
    assert "help: write a plain" in message


def test_the_caret_follows_tabs():
    *_, line, caret, _ = refusal("net n(x: [4]) {\n\tx\t|> rellu\n}").splitlines()
    assert caret.index("^^^^^") == line.index("rellu")


def test_a_long_line_is_cut_around_the_mistake():
    _, line, caret, _ = refusal(net("x" + " |> relu" * 100 + " |> rellu")).splitlines()
    assert len(line) < 140
    assert caret.index("^^^^^") == line.index("rellu")


def test_control_characters_are_not_echoed():
    message = refusal(net('require false, "\x1b[31mred"; x'))
    assert "red" in message
    assert "\x1b" not in message


def test_a_mistake_in_an_imported_file_is_shown_there(tmp_path):
    (tmp_path / "parts.net").write_text("block twice(x) {\n    x + x[1:]\n}\n")
    (tmp_path / "main.net").write_text('import "parts.net";\n' + net("twice(x)"))
    with pytest.raises(dsl.Diagnostic) as caught:
        dsl.load(tmp_path / "main.net").elaborate()
    assert str(caught.value).startswith(f"{tmp_path / 'parts.net'}:2:5: [4] and [3] differ")
    assert f"called at {tmp_path / 'main.net'}:2:" in str(caught.value)


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "wide.net").write_text(net("x"), encoding="utf-16")
    (tmp_path / "empty.net").touch()
    for name, message in [
        (tmp_path / "absent.net", "doesn't exist"),
        (tmp_path, "is not a file"),
        (tmp_path / "wide.net", "is not UTF-8"),
        (tmp_path / "empty.net", "has no net"),
        ("mobilenet", "did you mean `mobilenetv2`"),
        ("nul\0.net", "doesn't exist"),
    ]:
        with pytest.raises(NetcError, match=message):
            dsl.load(name)


def test_mutated_sources_give_a_net_or_a_diagnostic():
    outcomes = {mutations.outcome(mutations.mutant(mutations.SMALL, seed)) for seed in range(600)}
    assert outcomes == {"net", "syntax error", "other diagnostic"}


def test_check_reports_every_mistake_in_json_too(command):
    done = command(f"check {ERRORS / 'several_wrong_sizes.net'} --json")
    errors = json.loads(done.out)["errors"]
    assert (done.status, len(errors) > 1) == (2, True)
    for error in errors:
        assert f":{error['line']}:{error['column']}: {error['message']}\n" in done.err


# Warnings

WARNED = sorted((ERRORS / "warnings").glob("*.net"))


@pytest.mark.parametrize("path", WARNED, ids=lambda path: path.stem)
def test_each_doubtful_program_gets_the_warnings_beside_it(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    warnings = "\n\n".join(map(str, dsl.load(path.name).warnings()))
    assert f"{warnings}\n" == path.with_suffix(".txt").read_text(encoding="utf-8")


def test_a_warning_is_no_failure(command):
    done = command(f"check {WARNED[0]}")
    assert (done.status, "total" in done.out) == (0, True)
    listed = json.loads(command(f"check {WARNED[0]} --json").out)["warnings"]
    assert done.err.count("warning: ") == len(listed) > 0


def test_a_weight_that_only_training_uses_is_used():
    text = net("param w: [4] = 1; if training { x * w } else { x }")
    assert dsl.loads(text).warnings() == []


@pytest.mark.parametrize("name", dsl.bundled_nets())
def test_a_bundled_net_has_no_warnings(name):
    assert dsl.load(name).warnings() == []
