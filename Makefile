# Every target but `gpu` works in .venv, which it makes when it is missing.

PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint bench gpu

setup: .venv/.dev

.venv/.netc: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.netc
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

demo: .venv/.netc
	mkdir -p out
	$(BIN)/netc check mobilenetv2
	$(BIN)/netc compile mobilenetv2 --batch 4 -o out/mobilenetv2.mlir
	$(BIN)/netc verify mobilenetv2 --batch 4

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py

# With the Python that is there, and nothing installed: a link makes this checkout importable.
RESULTS ?= out/gpu.txt
gpu: SHELL := bash
gpu: .SHELLFLAGS := -o pipefail -c
gpu: export PYTHONPATH := $(CURDIR)/out/path$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu: export PYTHONUNBUFFERED := 1
gpu:
	mkdir -p out/path && ln -sfn ../.. out/path/netc
	$(PYTHON) -m pytest --gpu -m "gpu or device" -q 2>&1 | tee $(RESULTS)
	$(PYTHON) benchmarks/run.py --gpu 2>&1 | tee -a $(RESULTS)
