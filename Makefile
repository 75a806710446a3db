# `make demo` and `make test` install the system packages that they need, where they may.

BUILD_PACKAGES := build-essential pkg-config libhwloc-dev libudev-dev
DEMO_PACKAGES := $(BUILD_PACKAGES) libclang-dev libopenmpi-dev openmpi-bin
TEST_PACKAGES := $(DEMO_PACKAGES) mpich libmpich-dev gfortran slurm-wlm munge libpmix-dev iproute2 \
	hwloc-nox python3-mpi4py python3-pip busybox-static cpio xz-utils shellcheck tcsh

TOOLS := target/tools
# The example solver is built with Open MPI, also where MPICH is the default.
export MPICC ?= $(shell command -v mpicc.openmpi || echo mpicc)

.PHONY: build demo test lint bench

build:
	@.ci/packages $(BUILD_PACKAGES)
	cargo build --release --locked

demo:
	@.ci/packages $(DEMO_PACKAGES)
	cargo build --locked --features mpi --bin gpurun --example heat
	@examples/demo.sh target/debug/gpurun target/debug/examples/heat

test: $(TOOLS)/installed
	cargo test --locked --features mpi

lint: $(TOOLS)/installed
	cargo fmt --check
	cargo clippy --locked --all-targets --features mpi -- -D warnings
	shellcheck .ci/run .ci/packages examples/*.sh slurm/*.sbatch tests/rigs/*.sh tests/programs/*.sh
	$(TOOLS)/bin/ruff check --no-cache src tests
	PYTHONPATH=$(TOOLS) python3 -m mypy --strict --cache-dir target/mypy src/doctor/probe.py

bench:
	@.ci/packages $(BUILD_PACKAGES)
	cargo bench --locked

$(TOOLS)/installed: tests/requirements.txt Makefile
	@.ci/packages $(TEST_PACKAGES)
	python3 -m pip install --quiet --upgrade --target $(TOOLS) -r tests/requirements.txt
	# The doctor is tested on a real nvcc whose headers are missing.
	if command -v micromamba >/dev/null; then micromamba create -qy -p $(CURDIR)/$(TOOLS)/conda -c conda-forge cuda-nvcc-tools=12.9; fi
	touch $@
