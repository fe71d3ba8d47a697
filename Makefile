VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
RADIO := build/gnuradio
COMPANION := build/companion
CREATE := micromamba create --yes --quiet --override-channels --channel conda-forge

# The version of the Python $(1), or nothing if it does not run.
version_of = $(shell $(1) -c "import sys; print(*sys.version_info[:2], sep='.')" 2>/dev/null)
NO_PYTHON := semlink needs Python $(VERSION), the newest that ONNX Runtime and TensorRT are built for. Install it \
	(uv python install $(VERSION), pyenv install $(VERSION), or python.org), or name it: make PYTHON=/path/to/python

.PHONY: demo test test-gpu test-gnuradio bench-pytest lint

demo: .venv/.installed
	$(BIN)/python -m export deepsc --out bundles/demo
	$(BIN)/python examples/noisy_link.py bundles/demo
	$(BIN)/python -m bench --bundle bundles/demo --engine auto --peer eager --batch 1 --batch 8 --batch 64

test: .venv/.dev-installed lint
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-gpu: .venv/.dev-installed
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch sees no GPU.')"
	$(BIN)/python -m pytest tests/runtime/engines

# The blocks against GNU Radio itself, in an environment of its own with no PyTorch.
test-gnuradio: $(RADIO)/.installed .venv/.installed
	$(BIN)/python -m export deepsc --out $(RADIO)/bundle
	SEMLINK_GNURADIO_BUNDLE=$(RADIO)/bundle SEMLINK_GRCC=$(COMPANION)/bin/grcc \
		$(RADIO)/bin/python -m pytest --noconftest tests/runtime/adapters/test_gnuradio.py

bench-pytest: .venv/.dev-installed
	$(BIN)/python -m pytest tests/benchmarks

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A .venv that is missing, or that another Python made, is made anew.
ifneq ($(call version_of,$(BIN)/python),$(VERSION))
.PHONY: .venv/pyvenv.cfg
.venv/pyvenv.cfg:
	$(if $(filter $(VERSION),$(call version_of,$(PYTHON))),,$(error $(NO_PYTHON)))
	$(PYTHON) -m venv --clear .venv
endif

.venv/.installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev-installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed

# Companion only compiles a flowgraph, and its builds may lag behind Python 3.12, so it has an environment apart.
$(RADIO)/.installed: runtime/requirements.txt
	@command -v micromamba >/dev/null || { echo "make test-gnuradio needs micromamba, to install GNU Radio from" \
		"conda-forge. Install it and put it on the PATH. No other target needs it." >&2; exit 2; }
	rm -rf $(RADIO) $(COMPANION)
	$(CREATE) --prefix "$(CURDIR)/$(RADIO)" python=3.12 gnuradio-core=3.10 pip
	$(CREATE) --prefix "$(CURDIR)/$(COMPANION)" gnuradio-grc=3.10
	$(RADIO)/bin/python -m pip install --quiet --requirement runtime/requirements.txt pytest
	touch $@
