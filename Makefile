# Every target but `gpu` works in $(VENV), which it makes when it is missing.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: setup demo test lint bench gpu

setup: $(VENV)/.dev

$(VENV)/.netc: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.netc
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

demo: $(VENV)/.netc
	mkdir -p out
	$(BIN)/netc check mobilenetv2
	$(BIN)/netc compile mobilenetv2 --batch 4 -o out/mobilenetv2.mlir
	$(BIN)/netc verify mobilenetv2 --batch 4

# The workers fill the cores, so BLAS gets one thread in each.
test gpu: export OPENBLAS_NUM_THREADS := 1
test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py

# With the Python that is there, and nothing installed: a link makes this checkout importable.
RESULTS ?= out/gpu.txt
gpu: SHELL := bash
gpu: .SHELLFLAGS := -o pipefail -c
gpu: export PYTHONPATH := $(CURDIR)/out/path$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu: export PYTHONUNBUFFERED := 1
gpu: WORKERS = $(shell $(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses 12)
gpu:
	mkdir -p out/path && ln -sfn ../.. out/path/netc
	$(PYTHON) -m pytest --gpu -m "gpu or device" -q $(WORKERS) 2>&1 | tee $(RESULTS)
	$(PYTHON) benchmarks/run.py --gpu 2>&1 | tee -a $(RESULTS)
	$(PYTHON) benchmarks/run.py --gpu --dtype bf16 --only infer-256 2>&1 | tee -a $(RESULTS)
