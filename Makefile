PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test bench wheel lowest

demo: .venv/installed
	$(BIN)/invarep demo --out out/demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/$(PYTEST)

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

wheel:
	rm -rf dist
	$(PYTHON) -m venv --clear .venv-wheel
	.venv-wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist .
	.venv-wheel/bin/pip install --quiet dist/*.whl
	cd .venv-wheel && bin/invarep demo --out demo

# Each "name>=version" of pyproject.toml becomes the constraint name==version.
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE 's/.*"([a-z0-9-]+)(\[.*\])?>=([0-9.]+)".*/\1==\3/p' pyproject.toml > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet 'pip>=25.1'
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/pins.txt \
		--editable '.[paper,dask,trees]' --group test
	.venv-lowest/bin/$(PYTEST)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --editable '.[paper,dask]' --group dev
	touch $@
