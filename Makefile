PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gpu bench-pytest lint

demo: .venv/.installed
	$(BIN)/python -m export deepsc --out bundles/demo
	$(BIN)/python examples/noisy_link.py bundles/demo
	$(BIN)/python -m bench --bundle bundles/demo --engine auto --peer eager --batch 1 --batch 8 --batch 64

test: .venv/.dev-installed lint
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-gpu: .venv/.dev-installed
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch sees no GPU.')"
	$(BIN)/python -m pytest tests/test_parity.py tests/test_fused.py tests/test_device.py

bench-pytest: .venv/.dev-installed
	$(BIN)/python -m pytest tests/benchmarks

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed
