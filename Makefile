PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMPILE ?= --compile-bytecode

# uv is several times as fast as pip. It does not read pip's settings, such as a private index, so
# pip takes over where it fails.
install_with = $(BIN)/uv pip install --quiet --python $(BIN)/python $(COMPILE) $(1) \
	|| $(BIN)/python -m pip install --quiet $(1)

# Without cached bytecode, imports take three times as long, in every worker process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest test-install lint install install-dev lock

demo: $(VENV)/.installed
	$(BIN)/dpu demo

# Two processes, since the tests spend much of their time waiting for their clusters. The loops are
# compiled first, or whichever test met one would get the message about it.
test: $(VENV)/.installed-dev
	$(BIN)/python -m dpu.precompile
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The tests without constraints.txt, on the versions that `pip install .` takes today.
test-newest: | $(BIN)/uv
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(BIN)/python -m venv "$$folder"; \
	$(BIN)/uv pip install --quiet --python "$$folder" --editable '.[dev]'; \
	"$$folder/bin/python" -m dpu.precompile; \
	"$$folder/bin/pytest" --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The demo, installed outside the checkout: from a wheel, and from this repository's last commit.
# Builds are reproducible, so the second is run only if it differs from the first.
test-install: | $(BIN)/uv
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	bin="$(abspath $(BIN))"; pins="$(CURDIR)/constraints.txt"; \
	"$$bin/uv" build --quiet --python "$$bin/python" --wheel --out-dir "$$folder/tree" .; \
	cd "$$folder"; \
	"$$bin/python" -m pip wheel --quiet --no-deps --wheel-dir commit "git+file://$(CURDIR)"; \
	if cmp -s tree/*.whl commit/*.whl; then rm -r commit; fi; \
	"$$bin/python" -m venv --without-pip venv; \
	"$$bin/uv" pip install --quiet --python venv --constraint "$$pins" tree/*.whl; \
	for wheel in */*.whl; do \
		"$$bin/uv" pip uninstall --quiet --python venv dpu-scorer; \
		"$$bin/python" -m pip --python venv install --quiet --constraint "$$pins" "$$wheel"; \
		venv/bin/dpu demo --workers 1; rm -r dpu-demo; \
	done

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

install-dev: $(VENV)/.installed-dev

# Pins every dependency anew, for all platforms and Pythons.
lock: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dpu needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(call install_with,--constraint constraints.txt --editable .)
	$(BIN)/python -m compileall -q dpu
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(call install_with,--constraint constraints.txt --editable '.[dev]')
	$(BIN)/python -m compileall -q dpu
	touch $(VENV)/.installed $@
