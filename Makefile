# make run                     the demo, on the light core
# make run EXTRAS=gpu,torch    with more extras installed
# make run ARGS="-r DATA_DIR data -r MODEL_DIR models"
PYTHON ?= python3
EXTRAS ?=
ARGS ?=

BIN := .venv/bin
comma := ,
WANTED := $(if $(EXTRAS),$(comma)$(EXTRAS))

# pip compiles no bytecode here, so Python must keep what it compiles: runs start many processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run lab test lint

run: .venv/extras-lab$(WANTED)
	$(BIN)/papermill infer.ipynb out.ipynb -p CHUNK_SIZE 64 --log-output $(ARGS)

lab: .venv/extras-lab$(WANTED)
	$(BIN)/jupyter lab notebooks/infer.ipynb

test: .venv/extras-dev,torch,tensorrt-rtx$(WANTED)
	$(BIN)/pytest $(ARGS)

lint: .venv/extras-dev$(WANTED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp for each set of extras, so that pip runs again only when something has changed.
.venv/extras-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable ".[$*]"
	touch "$@"
