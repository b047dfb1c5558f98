PYTHON ?= $(shell python3.11 -c 'import sys; print(sys.executable)' 2>/dev/null || echo python3)

.PHONY: setup run test test-slow test-all test-environments lint

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@echo "Making a virtual environment in .venv"
	@$(PYTHON) -m venv .venv
	@echo "Installing difftest and the frameworks in it: several GB, and some minutes"
	@.venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[ms,torch,cluster,dev]'
	@.venv/bin/python -m compileall -q difftest backends cases
	@touch $@

run: setup
	.venv/bin/difftest run lerp --backends ms,mindtorch,torch

# Many tests wait for a worker that hangs or is starting, so three keep even two cores busy.
test: setup
	.venv/bin/pytest tests cases -n 3 --dist loadfile -m 'not slow and not environments'

# These start the frameworks many times.
test-slow: setup
	.venv/bin/pytest tests -n 3 --dist loadfile -m 'slow and not environments'

test-all: test test-slow

# These build the environments of MindNLP, of older MindSpore releases and of the newest PyTorch, of 3 to 7 GB each.
test-environments: setup
	.venv/bin/pytest tests -m environments

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
