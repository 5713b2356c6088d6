# Every target sets up what it needs in .venv. `make test EXTRAS=test,peers` adds extras.
PYTHON ?= python3
EXTRAS ?= test
BIN := .venv/bin

.PHONY: demo test lint docs
.PRECIOUS: .venv/installed-%

demo: .venv/installed-$(EXTRAS)
	$(BIN)/longeval-cli build examples/minimal-example/collection.yaml --output work/demo

test: .venv/installed-$(EXTRAS)
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/installed-$(EXTRAS) .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-$(EXTRAS)
	$(BIN)/python docs/generate_commands.py

# One stamp per list of extras. An environment made by `uv sync` has no pip yet.
.venv/installed-%: pyproject.toml
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
