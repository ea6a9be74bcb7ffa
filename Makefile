# Every target sets up .venv by itself.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := $(VENV)/.ready
PIP_INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check

EXAMPLE := examples/fashion_mnist
DEMO := $(EXAMPLE)/model.onnx --name fashion --calibration $(EXAMPLE)/calibration.npz
# Without the Arm tools, the demo runs on the host.
HAS_EMULATOR = $(shell command -v arm-none-eabi-gcc >/dev/null && command -v qemu-system-arm)
DEMO_ON ?= $(if $(HAS_EMULATOR),cortex-m4,host)

# For `make bench`: see benchmarks/README.md.
MODELS ?=
LARGE ?=
CORE ?=
OPTIONS ?=
PYTEST_FLAGS ?= -n auto --dist worksteal
# The tests already run side by side, and start Python so often that it must keep its bytecode.
PYTEST = PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest $(PYTEST_FLAGS)

.PHONY: demo quick test lint fuzz floors frameworks sweep bench pictures clean

demo: $(READY)
	$(BIN)/edgegen build $(DEMO) -o build/demo
	$(BIN)/edgegen verify $(DEMO) --data $(EXAMPLE)/test.npz --source build/demo --on $(DEMO_ON)
	$(BIN)/edgegen profile $(DEMO) --on $(DEMO_ON)

# The tests that need only a C compiler.
quick: $(READY)
	$(PYTEST) tests/unit tests/host

test: $(READY)
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy

fuzz: $(READY)
	EDGEGEN_FUZZ_EXAMPLES=5000 $(PYTEST) tests/fuzz
	EDGEGEN_FUZZ_EXAMPLES=5000 $(PYTEST) -m hypothesis tests --ignore tests/fuzz

# The tests on the lowest version of each package that pyproject.toml allows. Some have no wheel for a recent
# Python, so give the oldest: make floors PYTHON=python3.10
floors: VENV := build/venv-floors
floors:
	$(PYTHON) -m venv --clear $(VENV)
	grep -o '"[a-z][a-z0-9_-]*>=[0-9.]*' pyproject.toml | sed 's/"//; s/>=/==/' > $(VENV)/floors.txt
	$(PIP_INSTALL) --requirement $(VENV)/floors.txt
	$(PIP_INSTALL) --constraint $(VENV)/floors.txt --no-build-isolation ".[dev]"
	$(PYTEST)

# The tests against torchaudio and TensorFlow, which take gigabytes and so get an environment of their own.
frameworks: VENV := build/venv-frameworks
frameworks:
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --editable . hypothesis pytest tensorflow torch torchaudio
	for file in tests/frameworks/test_*.py; do $(BIN)/python -m pytest $$file || exit; done

# Converts random Keras models with TensorFlow, and compares each with LiteRT: make sweep SEED=72 COUNT=144
SEED ?= 0
COUNT ?= 72
sweep: VENV := build/venv-frameworks
sweep:
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --editable . tensorflow tf_keras
	$(BIN)/python tests/sweep/convert.py build/sweep $(SEED) $(COUNT) > build/sweep.log 2>&1
	$(BIN)/python tests/sweep/judge.py build/sweep/*

bench: $(READY)
	@$(BIN)/python benchmarks/bench.py $(or $(MODELS),$(EXAMPLE)) $(addprefix --on ,$(CORE)) -- $(OPTIONS)
ifeq ($(MODELS),)
	@echo
	@$(BIN)/python benchmarks/families.py build/families
	@$(BIN)/python benchmarks/bench.py build/families $(addprefix --on ,$(or $(CORE),cortex-m4)) -- $(OPTIONS)
	@echo
	@$(BIN)/python benchmarks/audio.py
	@echo
	@$(BIN)/python benchmarks/large.py $(LARGE)
endif

pictures: $(READY)
	$(BIN)/edgegen report $(DEMO) -o build/fashion.html
	sed -n '/<svg xmlns/,/<\/svg>/p' build/fashion.html > docs/arena.svg

clean:
	rm -rf build dist $(VENV)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --editable ".[dev]"
	touch $@
