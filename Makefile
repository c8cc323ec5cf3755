PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# What runs the GPU checks. Offline, with CuPy already installed: make test-gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
GPU_SETUP = $(if $(filter $(BIN)/python,$(GPU_PYTHON)),$(VENV)/.gpu)

.PHONY: demo test lint test-gpu bench

demo: $(VENV)/.base
	$(BIN)/nattack demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest

# mypy sees kernels/ and adapters/ only where they are installed: inside the package.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/stage && mkdir -p build/stage
	cp -r nattack_core build/stage/ && cp -r kernels adapters build/stage/nattack_core/
	cd build/stage && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p nattack_core

test-gpu: $(GPU_SETUP)
	$(GPU_PYTHON) -m pytest --gpu tests/kernels tests/test_on_gpu.py
	$(GPU_PYTHON) -m benchmarks.engine

bench: $(VENV)/.dev
	$(BIN)/python -m pytest benchmarks/test_throughput.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@

$(VENV)/.gpu: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev,gpu]"
	touch $@
