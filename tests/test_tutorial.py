"""The tutorial, followed from top to bottom in an empty folder."""

import json
import re
from pathlib import Path

from netc.dsl import format_source

PAGE = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text("utf-8")


def test_the_tutorial_goes_as_shown(command):
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.M | re.S):
        match language:
            case "net":
                assert format_source(text) == text
                Path("shapes.net").write_text(text)
            case "python":
                exec(text, {})
            case _:
                for step in text.split("$ netc ")[1:]:
                    line, _, shown = step.partition("\n")
                    done = command(line)
                    assert done.status == (2 if shown.startswith("error") else 0), done.err
                    pattern = ".*".join(map(re.escape, shown.split("...")))
                    assert re.fullmatch(pattern, done.err + done.out, re.S), done.err + done.out
    records = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert [x for x in records if x["event"] == "epoch"][-1]["held_out_accuracy"] > 0.9
