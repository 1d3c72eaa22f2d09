# Each target installs what it needs into .venv. To choose a Python: make test PYTHON=python3.12
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt
CHECK_PYTHON := import sys; sys.version_info >= (3, 11) or sys.exit( \
	"interp needs Python 3.11 or later, but %s is %s. Name another: make PYTHON=python3.11" \
	% (sys.executable, sys.version.split()[0]))

.PHONY: demo test test-fast test-newest lint benchmarks lab notebooks figures drift api
# Two installs must not write to one environment at once, and timings need a quiet machine.
.NOTPARALLEL:

demo: $(VENV)/.core-installed
	$(BIN)/interp study --out runs/demo

# Tiny models gain nothing from threads, so each core gets a process of its own.
WORKERS ?= 2
test: $(VENV)/.dev-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

test-fast: $(VENV)/.dev-installed
	OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1 $(BIN)/pytest -q -n $(WORKERS) --dist loadfile \
		-m 'not (slow or pretrained or browser)' $(addprefix --ignore tests/,study train test_release.py)

# constraints.txt has the oldest transformers that we allow. TransformerLens takes no newer one.
test-newest: $(VENV)/.dev-installed
	$(BIN)/python -m pip install -q --upgrade --no-deps --target $(VENV)/newest 'transformers<6' kernels
	PYTHONPATH=$(abspath $(VENV))/newest OMP_NUM_THREADS=1 $(BIN)/pytest -q -n $(WORKERS) --dist loadfile \
		-m 'not browser' -k 'not transformer_lens' $(addprefix tests/,models activations analysis guard train test_release.py)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy interp probes
	$(BIN)/lint-imports

lab: $(VENV)/.notebooks-installed
	$(BIN)/jupyter lab notebooks

notebooks: $(VENV)/.notebooks-installed
	TQDM_DISABLE=1 HF_HUB_VERBOSITY=error $(BIN)/jupyter execute --inplace notebooks/*.ipynb

figures: $(VENV)/.core-installed
	$(BIN)/interp figures figures

drift: $(VENV)/.dev-installed
	$(BIN)/interp train drift figures/drift/config.toml --out runs/drift-again \
		--keep-in runs/drift-again/checkpoints

api: $(VENV)/.dev-installed
	$(BIN)/python -m docs.make_api

benchmarks: $(VENV)/.dev-installed
	for name in capture generation patching heads ioi rate reasoning precision training \
		probes scaling coverage_probes coverage_cka labeller agent_guards; do \
		$(BIN)/python -m benchmarks.$$name || exit; done

# pip is the last thing that venv makes, so a half-made environment is made again.
$(BIN)/pip:
	@$(PYTHON) -c '$(strip $(CHECK_PYTHON))'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

$(VENV)/.notebooks-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[notebooks]'
	@touch $@ $(VENV)/.core-installed

$(VENV)/.dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	@touch $@ $(VENV)/.core-installed
