PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2

.PHONY: install serve test test-cluster test-unit test-xla test-frameworks test-inference test-releases test-sharing test-packaging test-gpu gpu-wheels bench bench-gpu faults lint schemas constraints

install: .venv/.installed

serve: .venv/.installed
	$(BIN)/tunecache serve $(ARGS)

test: .venv/.installed-dev
	scripts/install-test-servers
	$(PYTEST) --dist worksteal $(ARGS)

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

test-inference: .venv/.installed-dev
	PYTHON=$(PYTHON) scripts/inference-env
	JAX_PLATFORMS=cpu $(PYTEST) --dist worksteal -m inference $(ARGS)

# The sets are those of scripts/frameworks-env. uv compiles no bytecode, so Python must be free to write it.
SETS = vllm sglang h100 newest
test-releases: TESTS = tests/frameworks tests/gpu --ignore tests/frameworks/test_onednn.py
test-sharing: TESTS = tests/gpu/test_gpu.py::test_second_machine_tunes_nothing_until_a_bump
test-releases test-sharing: .venv/.installed-dev
	failed=; for set in $(SETS); do \
	  python=$$(scripts/frameworks-env $$set) && \
	  TEST_FRAMEWORKS_PYTHON=$$python TEST_GPU_PYTHON=$$python PYTHONDONTWRITEBYTECODE= JAX_PLATFORMS=cpu \
	    $(PYTEST) -m 'frameworks or xla' $(TESTS) $(ARGS) || failed="$$failed $$set"; \
	done; \
	[ -z "$$failed" ] || { echo "These sets failed:$$failed" >&2; exit 1; }

test-packaging: .venv/.installed-dev
	scripts/install-test-servers
	$(PYTEST) -m packaging $(ARGS)

# TEST_GPU_PYTHON names a Python that has JAX or PyTorch for CUDA. With WHEELS, nothing is downloaded.
GPU_VENV := .tools/gpu
GPU_TOOLS := pytest pytest-xdist hypothesis
test-gpu: $(if $(WHEELS),$(GPU_VENV)/.installed-wheels,.venv/.installed-dev)
	TEST_GPU_PYTHON="$${TEST_GPU_PYTHON:-$(PYTHON)}" $(<D)/bin/pytest -m gpu tests/gpu \
	  --numprocesses auto --maxprocesses 8 --dist worksteal -rsfEP $(ARGS)

# PYTHON must be of the same minor version as on the machine with the GPU.
gpu-wheels:
	$(if $(WHEELS),,$(error Name a folder for the wheels, as in: make gpu-wheels WHEELS=wheels))
	$(PYTHON) -m pip download --quiet --only-binary :all: --constraint constraints.txt --dest "$(WHEELS)" \
	  . $(GPU_TOOLS) hatchling editables pip

bench: .venv/.installed-dev
	scripts/install-test-servers
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: $(if $(WHEELS),$(GPU_VENV)/.installed-wheels,.venv/.installed-dev)
	$(<D)/bin/python -m benchmarks.fresh --python "$${TEST_GPU_PYTHON:-$(PYTHON)}" $(ARGS)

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

# pip runs from its own wheel, since many images have a Python that cannot put pip into a new environment.
$(GPU_VENV)/.installed-wheels: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(@D)/bin/python "$$(ls "$(WHEELS)"/pip-*.whl | tail -n 1)/pip" install --quiet --disable-pip-version-check \
	  --no-index --find-links "$(WHEELS)" --constraint constraints.txt --editable . $(GPU_TOOLS)
	touch $@
