PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-hub test-compose up down lint bench bench-linear bench-review bench-strategies bench-embedding bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fedsift demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Downloads the two models of `--backbone auto`, 180 MB, unless they are cached.
test-hub: install
	$(BIN)/pytest -m hub

# BASE=image and TORCH=cpu|cu130|default choose what the images are built on: docs/deployment.md.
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
