"""How many faults does `verify` catch, and how often does it name their layer?

Each mutant is an emitted module with one op spoiled. `verify` gets its text alone, as it would
another producer's. The oracle runs it beside the unspoiled module, on arguments of its own.
"""

import argparse
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from journal import Journal, print_table
from mutators import MUTATIONS, mutate

import netc
from netc.runtime.backend import backend
from netc.verify.case import Case
from netc.verify.foreign.bind import bind
from netc.verify.foreign.module import read_module
from netc.verify.harness import verify
from netc.verify.subjects import module_subject


class Work(NamedTuple):
    net: str
    consts: dict
    mode: str
    batch: int
    rounds: int
    """Each has up to 18 mutants."""


WORK = {
    "cifar8": Work("cifar8", {}, "train", batch=4, rounds=8),
    "mobilenetv2-96": Work("mobilenetv2", {"size": 96}, "infer", batch=2, rounds=5),
    "mobilenetv2": Work("mobilenetv2", {}, "infer", batch=2, rounds=1),
}
TARGETS = ("portable", "portable", "portable", "cpu")
"""Of the rounds, in turn."""
MATTERS = 1e-4
TOLERANCES = (1e-3, 1e-4)
ORACLE_SEED = 1000


class Bench:
    def __init__(self, name):
        source, consts, self.mode, self.batch, _ = WORK[name]
        self.name, self.net = name, netc.load(source, **consts)
        self.device = backend()
        self.graph = self.net.graph(self.mode)
        case = self.case(ORACLE_SEED)
        drawn = case.forward_arguments()
        alive = drawn | next(case.trials(drawn))[2]
        fresh = alive | self.net.init() | {"optimizer.rate": np.float32(0.1)}
        self.arguments = [
            [np.asarray(each[x.name], np.float32) for x in self.graph.signature]
            for each in (alive, fresh)
        ]

    def case(self, seed):
        programs = (self.net.program(training) for training in (self.mode != "infer", True))
        return Case(*programs, self.mode, batch=self.batch, seed=seed)

    def results(self, text):
        main = self.device.load(text)
        return [main(*arguments) for arguments in self.arguments]

    def round(self, number):
        """Each mutation twice, with names and without. They share a probe, which saves time."""
        target = TARGETS[number % len(TARGETS)]
        text = self.net.lower(self.batch, mode=self.mode, target=target).text
        rng, clean = np.random.default_rng(number), self.results(text)
        records, modules = [], []
        for mutation, stripped in product(MUTATIONS, (False, True)):
            if mutant := mutate(text, mutation, self.batch, rng, stripped):
                record = {"net": self.name, "round": number, "target": target}
                record |= {"mutation": mutation, "stripped": stripped}
                record |= {"layer": mutant.layer, "op": mutant.op}
                records.append(record | oracle(self.results(mutant.text), clean))
                modules.append(read_module(mutant.text, self.batch))

        def subjects(graph):
            bound = (bind(module, graph, None, None) for module in modules)
            return [module_subject(graph, x.module.text, "", self.device, x.binding) for x in bound]

        report = verify(self.case(number), subjects, self.device)
        return [x | findings(run) for x, run in zip(records, report.runs, strict=True)]


def oracle(spoiled, clean):
    """Both hold the results under weights that keep every layer alive, and under fresh ones."""
    pairs = [list(zip(x, y, strict=True)) for x, y in zip(spoiled, clean, strict=True)]
    with np.errstate(all="ignore"):
        moves = [np.abs(x - y).max() / np.abs(y).max() for x, y in pairs[0]]
    return {
        "moves": float(np.nan_to_num(moves, nan=np.inf).max()),
        "allclose catches": [
            not all(np.allclose(x, y, tolerance, tolerance) for x, y in each)
            for each, tolerance in product(pairs, TOLERANCES)
        ],
    }


def findings(run):
    wrong = run.where.wrong if run.where else []
    return {
        "caught": bool(run.wrong),
        "named": [x.name for x in wrong],
        "span": list(wrong[0].span) if wrong else [],
        "reproducer": run.where.reproducer.text.count("stablehlo.") if run.where else None,
    }


SCORES = {
    "verify catches": lambda x: x["caught"],
    "in the first span": lambda x: x["layer"] in x["span"],
    "named first": lambda x: x["named"][:1] == [x["layer"]],
    "no other named": lambda x: x["layer"] in x["span"] and len(x["named"]) == 1,
    **{
        f"allclose {tolerance:.0e}{weights}": lambda x, n=n: x["allclose catches"][n]
        for n, (weights, tolerance) in enumerate(product(("", ", fresh"), TOLERANCES))
    },
}


def show(records):
    counted = [x for x in records if x["moves"] > MATTERS]
    groups = {"all that count": counted}
    for stripped, label in ((False, "with names"), (True, "stripped")):
        groups[label] = [x for x in counted if x["stripped"] == stripped]
    for key in ("net", "target", "mutation"):
        for value in dict.fromkeys(x[key] for x in counted):
            groups[value] = [x for x in counted if x[key] == value]
    groups["subtler: 1e-5 to 1e-4"] = [x for x in records if 1e-5 < x["moves"] <= MATTERS]
    groups["subtler: up to 1e-5"] = [x for x in records if 0 < x["moves"] <= 1e-5]
    rows = [
        (label, len(group), *(f"{np.mean([*map(score, group)]):.1%}" for score in SCORES.values()))
        for label, group in groups.items()
        if group
    ]
    print_table(("mutants", "count", *SCORES), rows)
    print(f"{sum(x['moves'] == 0 for x in records)} more move no result at all")
    print(f"a first span has {np.mean([len(x['span']) for x in counted if x['span']]):.2f} layers")
    sizes = [x["reproducer"] for x in counted if x["reproducer"]]
    print(f"the median reproducer has {np.median(sizes):g} ops")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=100, help="the first round's number and seed")
    parser.add_argument("--nets", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--journal", default="out/mutants.jsonl", help="delete it to start again")
    options = parser.parse_args()
    journal = Journal(options.journal)
    benches = cache(Bench)
    for turn, name in sorted((n, x) for x in options.nets for n in range(WORK[x].rounds)):
        number = options.first + turn
        if not any((x["net"], x["round"]) == (name, number) for x in journal.records):
            journal.add(*benches(name).round(number))
    show(journal.records)
