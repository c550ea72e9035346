PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-hub test-compose up down lint bench bench-linear bench-review bench-strategies bench-embedding bench-gpu

install: .venv/installed

# TORCH=cpu, TORCH=conda-forge or TORCH=cu130 chooses PyTorch's build: docs/install.md.
.venv/installed: pyproject.toml
ifeq ($(TORCH),conda-forge)
	test -x $(BIN)/pip || micromamba create --yes --prefix ./.venv --override-channels --channel conda-forge \
		python=$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())') \
		pip 'pytorch>=2.7=cpu*' 'torchvision>=0.22=cpu*'
else
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
endif
ifeq ($(filter-out default conda-forge,$(TORCH)),)
	$(BIN)/pip install --editable '.[dev]'
else
	$(BIN)/pip install uv
	$(BIN)/uv pip install --python $(BIN)/python --torch-backend $(TORCH) --editable '.[dev]'
endif
	touch $@

demo: install
	$(BIN)/fedsift demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Downloads the two models of `--backbone auto`, 180 MB, unless they are cached.
test-hub: install
	$(BIN)/pytest -m hub

# BASE and TORCH choose what the images are built on: docs/install.md.
test-compose: install
	$(BIN)/pytest -m compose tests/compose

up: install
	$(BIN)/python -m docker.demo up

down: install
	$(BIN)/python -m docker.demo down

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# MNIST=folder reads the IDX files from there instead of downloading them.
bench: install
	$(BIN)/python -m benchmarks.speed $(if $(MNIST),--source $(MNIST))
	$(BIN)/python -m benchmarks.deployment $(if $(MNIST),--source $(MNIST))
	$(BIN)/python -m benchmarks.sweep

bench-linear: install
	$(BIN)/python -m benchmarks.linear_speed

bench-review: install
	$(BIN)/python -m benchmarks.review

bench-strategies: install
	$(BIN)/python -m benchmarks.strategies $(if $(MNIST),--source $(MNIST))

bench-embedding: install
	$(BIN)/python -m benchmarks.embedding

bench-gpu: install
	$(BIN)/python -m benchmarks.gpu
