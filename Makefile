PYTHON ?= python3
# The install compiles nothing, so Python has to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder
# Tested beside the pinned versions, each from a folder of its own that the tests put on PYTHONPATH.
NEXT_HYDRA := hydra-core==1.4.0rc3 omegaconf==2.4.1rc2
OLDEST_RAY := ray==2.53.0
PEERS := hydra-optuna-sweeper==1.3.0 hydra-ray-launcher==1.2.2 optuna==2.10.1 cmaes==0.12.0
PEERS += hydra-submitit-launcher==1.2.0 submitit==1.5.4 opacus==1.6.0 opt_einsum==3.4.0
# For examples/lora_paper.
MODEL := sentence-transformers/all-MiniLM-L6-v2
MODEL_FILES := config.json model.safetensors tokenizer.json tokenizer_config.json vocab.txt
MODEL_FILES += special_tokens_map.json

.PHONY: demo test test-all test-slow test-slurm models faults lint lint-scripts docs bench

demo: .venv/.installed
	$(BIN)/python train.py -m experiment=freeze_thaw

test: .venv/.dev
	$(PYTEST) -m 'not slow'

models: .venv/models

# Slurm's tests mostly wait for its scheduler, so they take no worker from the others.
test-all: test
	$(MAKE) --jobs 2 --output-sync --no-print-directory test-slow test-slurm

test-slow: .venv/.dev
	$(PYTEST) -m slow --ignore tests/slurm

test-slurm: .venv/.dev
	$(BIN)/python -m pytest -m slow tests/slurm

faults: .venv/.dev
	$(BIN)/python -m tests.faults

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

lint-scripts: .ci/node_modules
	.ci/node_modules/.bin/eslint --config .ci/eslint.config.mjs .

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

bench: .venv/.dev
	$(BIN)/python -m benchmarks

# The tests run offline, and find it there.
.venv/models: | .venv/.dev
	HF_HOME=$@.partial $(BIN)/hf download --quiet $(MODEL) $(MODEL_FILES)
	mv $@.partial $@

.ci/node_modules: .ci/package-lock.json
	npm ci --prefix .ci --silent --no-audit --no-fund

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.installed Makefile
	$(PIP) --constraint constraints.txt --editable '.[dev]'
	$(PIP) --no-deps --upgrade --target .venv/hydra-next $(NEXT_HYDRA)
	$(PIP) --no-deps --upgrade --target .venv/ray-oldest $(OLDEST_RAY)
	$(PIP) --no-deps --upgrade --target .venv/peers $(PEERS)
	rm -rf .venv/peers/benchmarks .venv/peers/examples  # Opacus ships these, and they would hide ours
	touch $@
