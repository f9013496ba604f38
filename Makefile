PYTHON ?= python3
BIN := .venv/bin
COMPILE := $(BIN)/uv pip compile -q pyproject.toml --universal --python-version 3.11 --no-header --no-annotate

.PHONY: demo test lint crash bench requirements

demo: .venv/ready  ## Open the starter desk in a browser.
	$(BIN)/switchboard demo

test: .venv/ready
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict

crash: .venv/ready  ## 2,000 conversations on three workers, under kills, freezes and faults.
	$(BIN)/python -m tests.crash $(ARGS)

bench: .venv/bench-ready  ## Switchboard beside Bolt + the Agents SDK.
	$(BIN)/python -m bench $(ARGS)

requirements: .venv/ready  ## Regenerate the pins after a change to pyproject.toml.
	$(COMPILE) -o requirements.txt
	$(COMPILE) --extra dev -c requirements.txt -o requirements-dev.txt

.venv/ready: requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements-dev.txt uv
	$(BIN)/uv pip install -q -p .venv -r requirements-dev.txt -e . || $(BIN)/pip install -q -r requirements-dev.txt -e .
	touch $@

.venv/bench-ready: .venv/ready bench/requirements.txt
	$(BIN)/pip install -q -c requirements-dev.txt -r bench/requirements.txt
	touch $@
