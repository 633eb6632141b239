"""A long sweep's records, one line of JSON each, so that it can stop and go on later."""

import json
from pathlib import Path


class Journal:
    def __init__(self, path):
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        self.records = [json.loads(line) for line in self.path.read_text().splitlines()]

    def add(self, *records):
        self.records += records
        with self.path.open("a") as file:
            file.write("".join(json.dumps(record) + "\n" for record in records))


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()
