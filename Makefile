# Each target installs what it needs into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The tests start many processes, and without bytecode each would compile all the source again.
unexport PYTHONDONTWRITEBYTECODE

ifndef MODEL
MODEL = examples/digits/digits.onnx
INPUT ?= examples/digits/seven.png
LABELS ?= examples/digits/labels.txt
endif

.PHONY: demo test test-arm test-intel test-windows test-oldest fuzz opencl lint

# make demo MODEL=model.tflite INPUT=photo.jpg [LABELS=labels.txt] [FLAGS="--pixels 0..1"]
demo: $(VENV)/with-ulna
	@$(BIN)/ulna run "$(MODEL)" $(if $(INPUT),"$(INPUT)") $(if $(LABELS),--labels "$(LABELS)") $(FLAGS)

test: $(VENV)/with-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(FLAGS)

# Damaged files, random graphs and random programs, all seeded. make fuzz SHARD=2/8 runs the second of eight equal parts.
SHARD ?= 1/1
fuzz: $(VENV)/with-test
	$(BIN)/python -m tests.damage --cases 1000 --shard $(SHARD)
	$(BIN)/python -m tests.graphs --backend cpu --cases 20000 --shard $(SHARD)
	$(BIN)/python -m tests.graphs --backend opencl --cases 2000 --shard $(SHARD)
	$(BIN)/python -m tests.graphs --backend cpu --sizes fixed --cases 20000 --shard $(SHARD)
	$(BIN)/python -m tests.graphs --backend opencl --sizes fixed --cases 2000 --shard $(SHARD)
	$(BIN)/python -m tests.programs --backend cpu --cases 2000 --shard $(SHARD)
	$(BIN)/python -m tests.programs --backend opencl --cases 200 --shard $(SHARD)

# All the layer cases on the default OpenCL device, and then on Oclgrind with the limits of a small Mali.
# There it leaves out one large convolution, which is too slow to simulate.
SWEEP = $(BIN)/python -m tests.backends.opencl.sweep
opencl: $(VENV)/with-test
	$(SWEEP) layers
	$(SWEEP) schedules --seeds 3
	$(SWEEP) open --seeds 2 --large
	ULNA_OPENCL_LIMITS=work_group=64,local_bytes=16384 oclgrind --data-races $(SWEEP) layers --match='^(?!no-size)'

# Other platforms, on x86-64 Debian. Each sets itself up in build/, and SHORT=1 takes fewer layer cases.
export SHORT
test-arm: $(VENV)/with-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal tests/platforms/arm.py $(FLAGS)

test-windows: $(VENV)/with-test
	$(BIN)/pytest tests/platforms/windows.py $(FLAGS)

INTEL = $(CURDIR)/build/intel
test-intel: $(VENV)/with-test $(INTEL)/vendors/intel.icd
	OCL_ICD_VENDORS=$(INTEL)/vendors LD_LIBRARY_PATH=$(INTEL)/lib \
		$(SWEEP) layers --device 'Intel(R) OpenCL' $(if $(SHORT),--shard 1/16)

$(INTEL)/vendors/intel.icd: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --ignore-installed --prefix $(INTEL) intel-opencl-rt intel-cmplr-lib-rt
	mkdir -p $(@D) && echo $(INTEL)/lib/libintelocl.so > $@

# The tests, on the oldest release that pyproject.toml allows of each dependency.
test-oldest:
	mkdir -p build && sed -n 's/^    "\([a-z_]*\)>=\([0-9.]*\)[";].*/\1==\2/p' pyproject.toml | grep -v '^pytest' > build/oldest.txt
	$(MAKE) test VENV=build/oldest PIP_FLAGS="--constraint build/oldest.txt"

lint: $(VENV)/with-lint $(VENV)/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check $(PIP_FLAGS) --editable ".$(if $(filter-out ulna,$*),[$*])"
	@touch $@
