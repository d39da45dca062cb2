PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2

.PHONY: install serve test test-cluster test-unit test-xla test-frameworks test-packaging test-gpu bench faults lint schemas constraints

install: .venv/.installed

serve: .venv/.installed
	$(BIN)/tunecache serve $(ARGS)

test: .venv/.installed-dev
	scripts/install-test-servers
	$(PYTEST) $(ARGS)

# These tests start several replicas, break them or their stores, or give them a heavy load.
test-cluster: .venv/.installed-dev
	scripts/install-test-servers
	$(PYTEST) -m cluster $(ARGS)

# These tests need no server or system package.
test-unit: .venv/.installed-dev
	$(PYTEST) tests/unit $(ARGS)

test-xla: .venv/.installed-dev
	scripts/install-test-servers
	for release in 0.10.2 0.11.2 0.12.1 0.12.2; do scripts/xla-env $$release || exit; done
	JAX_PLATFORMS=cpu $(PYTEST) -m xla $(ARGS)

test-frameworks: .venv/.installed-dev
	PYTHON=$(PYTHON) scripts/frameworks-env
	scripts/onednn-env
	JAX_PLATFORMS=cpu $(PYTEST) -m frameworks $(ARGS)

test-packaging: .venv/.installed-dev
	scripts/install-test-servers
	$(PYTEST) -m packaging $(ARGS)

# TEST_GPU_PYTHON names a Python that has JAX or PyTorch for CUDA.
test-gpu: .venv/.installed-dev
	$(BIN)/pytest -m gpu -rP tests/gpu $(ARGS)

bench: .venv/.installed-dev
	scripts/install-test-servers
	$(BIN)/python -m benchmarks $(ARGS)

faults: .venv/.installed-dev
	scripts/install-test-servers
	$(BIN)/python -m tests.faults $(ARGS)

# actionlint would also run shellcheck and pyflakes if they were installed, so results would vary by machine.
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/datamodel-codegen --check
	$(BIN)/hadolint Dockerfile
	$(BIN)/actionlint -shellcheck= -pyflakes= .github/workflows/*.yml

# Pin the server's OpenAPI document, and generate the client's types from it.
schemas: .venv/.installed-dev
	$(BIN)/python -m tests.integration.test_surface
	$(BIN)/datamodel-codegen

# Pin the newest release of every dependency.
constraints:
	$(PYTHON) -m venv --clear .tools/constraints
	.tools/constraints/bin/pip install --quiet '.[dev]'
	.tools/constraints/bin/pip freeze --exclude tunecache > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed
