PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench wheel install

demo: install
	$(BIN)/codeprint pipeline --recipe small --data demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/run.py $(if $(DATA),--data $(DATA))

wheel: install
	$(BIN)/hatchling build --target wheel

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
