PYTHON ?= python3
TORCH_INDEX ?=
BIN := .venv/bin
ASRFLOW := $(BIN)/asrflow
EXTRAS := sweep,submitit,s3
INSTALL := PYTHON="$(PYTHON)" TORCH_INDEX="$(TORCH_INDEX)" sh scripts/install.sh

# Paths reach the shell as variables, so that no character in them is read as syntax.
export TRAIN_PATHS := $(value TRAIN)
export DEV_PATHS := $(value DEV)
export TEST_PATHS := $(value TEST)
unexport TRAIN DEV TEST
CORPUS := $(if $(TRAIN_PATHS),"corpus.train=[$$TRAIN_PATHS]") \
	$(if $(DEV_PATHS),"corpus.dev=[$$DEV_PATHS]") \
	$(if $(TEST_PATHS),"corpus.test=[$$TEST_PATHS]")

.DEFAULT_GOAL := help
.PHONY: help install train sweep export riva-tools riva report bench gpu-check test \
	test-slow test-all acceptance lint

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s%s\n", $$1, $$2 }' Makefile
	@echo
	@echo '  TRAIN=a.json,b.json DEV=... TEST=...  your corpus; without them, the demo'
	@echo '  ARGS="key=value ..."                  settings, as in docs/configuration.md'
	@echo '  SLURM=1                               send `make train` to Slurm and return'
	@echo '  PYTHON=... TORCH_INDEX=URL            the Python and the torch build to install with'

# Only `make install` itself may replace torch, not a target that depends on it.
install: .venv/installed ## create .venv, with asrflow, NeMo and a torch that suits the driver
	@$(if $(filter install,$(MAKECMDGOALS)),$(INSTALL) '.[$(EXTRAS)]' --replace-torch >&2)

.venv/installed: pyproject.toml constraints.txt
	@$(INSTALL) '.[$(EXTRAS)]' >&2
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	@$(INSTALL) '.[$(EXTRAS),dev]' >&2
	@touch .venv/installed $@

train: install ## merge, build the tokenizer, train and evaluate
	@$(ASRFLOW) $(if $(filter-out 0,$(SLURM)),submit,train) $(CORPUS) $(ARGS)

sweep: install ## train every combination, as in ARGS="model.optim.lr=1e-3,2e-3"
	@$(ASRFLOW) train -m $(CORPUS) $(ARGS)

export: install ## write the latest model as ONNX and for Riva
	@$(ASRFLOW) export $(ARGS)

riva-tools: install ## install NVIDIA's proprietary packages that write .riva files
	@$(ASRFLOW) riva-tools

riva: riva-tools ## export, with a .riva file
	@$(ASRFLOW) export $(ARGS)

report: install ## write an HTML report of the latest model
	@$(ASRFLOW) report $(ARGS)

BENCH ?= training corpus tokenizer lm
bench: install ## time asrflow beside its peers; training and convergence take TRAIN and ARGS, recipe and commands ARGS
	@status=0; for name in $(BENCH); do \
		case $$name in \
			training|convergence) set -- $(CORPUS) $(ARGS) ;; \
			recipe|commands) set -- $(ARGS) ;; \
			*) set -- ;; \
		esac; \
		echo; echo "== $$name"; $(BIN)/python -m benchmarks.$$name "$$@" || status=1; \
	done; exit $$status

gpu-check: install ## check training, decoding and export on this machine's GPUs
	@$(BIN)/python -m benchmarks.gpu_check $(ARGS)

# Each worker gets one core, and a run of neighbouring tests, which share their fixtures.
WORKERS ?= 2
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n $(WORKERS) --dist worksteal

test: .venv/installed-dev ## the tests; WORKERS=0 runs them in one process
	$(PYTEST) -m "not slow and not acceptance" $(ARGS)

test-all: test test-slow ## the tests, then the slower end-to-end checks

test-slow: .venv/installed-dev
	$(PYTEST) -m "slow and not acceptance" $(ARGS)

acceptance: .venv/installed-dev ## full-size runs; those on real speech need ASRFLOW_TEST_DATA
	$(BIN)/pytest -m acceptance $(ARGS)

lint: .venv/installed-dev ## ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
