PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-newest install-newest check-install lint format benchmark race gpu notebooks

demo: $(VENV)/installed
	$(BIN)/superstat demo --plots superstat-demo

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# These tests reach what differs between versions of JAX, NumPyro, ArviZ and pandas.
SMOKE := cache_folder caching cli cpu_code custom_rules diagnostics file_times fit fit_model \
	report series store unbatching
test-newest: install-newest
	build/newest/bin/pytest -n 2 --dist loadfile -m "not slow" $(SMOKE:%=tests/test_%.py)

install-newest: build/newest/installed
build/newest/installed: pyproject.toml $(shell find superstat -name "*.py")
	"$$(scripts/find_python.sh 3.13)" -m venv --clear build/newest
	build/newest/bin/pip install --quiet .
	scripts/try_installed.sh build/newest
	build/newest/bin/pip install --quiet ".[dev]"
	touch $@

check-install:
	scripts/check_install.sh 3.11 3.13

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/command_line.py
	$(BIN)/python benchmarks/fit_speed.py
	$(BIN)/python benchmarks/groups.py
	$(BIN)/python benchmarks/marginals.py
	$(BIN)/python benchmarks/markov.py
	$(BIN)/python benchmarks/series_speed.py
	$(BIN)/superstat compare models/stochastic_volatility.py

race: $(VENV)/installed-benchmarks
	$(BIN)/python -m benchmarks.race

CUDA ?= cuda13
gpu: $(VENV)/installed-dev $(VENV)/installed-benchmarks
	$(BIN)/pip install --quiet "jax[$(CUDA)]"
	PYTHON=$(BIN)/python scripts/try_gpu.sh

notebooks: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[notebooks]"
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb
	$(BIN)/python scripts/make_readme_picture.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/installed

$(VENV)/installed-benchmarks: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[benchmarks]"
	touch $@ $(VENV)/installed
