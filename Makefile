PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# uv finds the Python that .python-version names, or downloads it. Without uv, PYTHON installs one.
OWN_UV = build/uv/bin/uv
UV ?= $(if $(shell command -v uv),uv,$(OWN_UV))
UV_SETUP = $(filter $(OWN_UV),$(UV))
INSTALL = $(UV) pip install --quiet --python $(BIN)/python
# What runs the GPU checks. Offline, with CuPy already installed: make test-gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
GPU_TESTS = tests/kernels tests/engine/test_on_gpu.py
HOST_PYTHON ?= 3.12
KSERVE_PYTHON ?= >=3.10,<3.14
GPU_SETUP = $(if $(filter $(BIN)/python,$(GPU_PYTHON)),$(VENV)/.gpu)

.PHONY: demo test lint test-gpu test-gpu-host test-extras kserve bench

demo: $(VENV)/.base
	$(BIN)/nattack demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4

# mypy and import-linter see kernels/ and adapters/ only where they are installed: inside the package.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/stage && mkdir -p build/stage
	cp -r nattack_core build/stage/ && cp -r kernels adapters build/stage/nattack_core/
	cd build/stage && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p nattack_core
	cd build/stage && $(abspath $(BIN))/lint-imports ../../pyproject.toml --no-cache

test-gpu: $(GPU_SETUP)
	$(GPU_PYTHON) -m pytest --gpu $(GPU_TESTS)
	$(GPU_PYTHON) -m benchmarks.engine

# GPU hosts have older versions than the package asks for. This imports the GPU checks, and runs
# some on the simulated GPU, under those versions and with the package not installed.
test-gpu-host: | $(UV_SETUP)
	$(UV) venv --quiet --allow-existing --no-project --python $(HOST_PYTHON) build/gpu-host
	$(UV) pip install --quiet --python build/gpu-host/bin/python --group gpu-host
	build/gpu-host/bin/python -m benchmarks.engine --help
	build/gpu-host/bin/python -m pytest -q $(GPU_TESTS) -k "auto or onnx"

bench: $(VENV)/.dev
	$(BIN)/python -m pytest benchmarks/test_throughput.py

# Some tests skip without PyTorch or CuPy, which are large. Neither needs a GPU here.
test-extras: $(VENV)/.dev
	$(INSTALL) -e ".[train]" --group cupy

# The tests of served models skip their real server without this. KServe needs an older Python.
kserve: | $(UV_SETUP)
	$(UV) venv --quiet --allow-existing --no-project --python "$(KSERVE_PYTHON)" build/kserve
	$(UV) pip install --quiet --python build/kserve/bin/python --group kserve

# Inside the checkout, pyenv's python3 obeys .python-version, and fails if it lacks that version.
$(OWN_UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/build/uv"
	build/uv/bin/python -m pip install --quiet uv

$(BIN)/python: | $(UV_SETUP)
	$(UV) venv --quiet --seed $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python $(UV_SETUP)
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python $(UV_SETUP)
	$(INSTALL) -e ".[dev]"
	touch $@

$(VENV)/.gpu: pyproject.toml | $(BIN)/python $(UV_SETUP)
	$(INSTALL) -e ".[dev,gpu]"
	touch $@
