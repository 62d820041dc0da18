PYTHON ?= python3
BIN := .venv/bin
# System tests mostly wait for Kafka, so more of them run at once than there are cores.
JOBS ?= 4

.PHONY: demo test lint bench soak fuzz

demo: .venv/.base
	@$(BIN)/siding demo

test: .venv/.dev
ifdef ARGS
	$(BIN)/pytest -n $(JOBS) $(ARGS)
else
	$(BIN)/pytest -n $(JOBS) -m "not alone"
	$(BIN)/pytest -m alone
endif

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m bench $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.faults $(ARGS)

fuzz: .venv/.dev
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Siding needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.base
