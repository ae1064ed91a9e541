# The versions that rltrain is developed with. Users get lower bounds only.
TORCH = torch==2.13.0
PINS = ruff==0.17.8 mypy==2.5.0 numpy==2.4.6 gymnasium==1.4.0 onnx==1.24.0 onnxruntime==1.32.0

PYTHON ?= python3
BIN = .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# Modules are compiled once, as they are first imported. Most of the libraries' never are.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = $(BIN)/python -m pip install -q --no-compile
SCRATCH = --results-dir results --force

.PHONY: demo test learn integrations

demo: .venv/installed
	$(BIN)/rltrain run configs/cartpole.yaml --run-id demo $(SCRATCH)

test: .venv/developed
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2
	$(BIN)/rltrain run configs/simple.yaml --run-id smoke $(SCRATCH)

learn: .venv/developed
	$(BIN)/pytest -q -n 2 -m learn

integrations: .venv/developed
	$(INSTALL) -e ".[integrations]" $(PINS)
	$(BIN)/pytest -q -m integration

.venv/installed: pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(INSTALL) $(TORCH)
	$(INSTALL) -e . $(filter-out ruff% mypy%,$(PINS))
	touch $@

.venv/developed: .venv/installed
	$(INSTALL) -e ".[dev]" $(PINS)
	touch $@
