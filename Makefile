# `make demo` and `make test` install the system packages that they need, where they may.

# hwloc is not needed to build gpurun, only to run it.
BUILD_PACKAGES := build-essential libhwloc15
# pkg-config finds the hwloc library that goes into the tarball.
DIST_PACKAGES := patchelf pkg-config libhwloc-dev
# Cargo builds the tests' libraries for an example too, and one of them needs hwloc's and udev's headers.
DEMO_PACKAGES := $(BUILD_PACKAGES) pkg-config libhwloc-dev libudev-dev libclang-dev libopenmpi-dev openmpi-bin
TEST_PACKAGES := $(DEMO_PACKAGES) mpich libmpich-dev gfortran slurm-wlm munge libpmix-dev iproute2 \
	hwloc-nox python3-mpi4py python3-pip busybox-static cpio xz-utils shellcheck tcsh \
	cmake git patchelf python3-venv environment-modules musl-tools ninja-build rpm libjemalloc2 libtirpc3 libdb5.3 \
	bubblewrap strace gdb valgrind tmux libze-dev

APP_PACKAGES := gromacs lammps intel-opencl-icd libigc1 libigdfcl1

TOOLS := target/tools
APPS := target/apps
# The example solver is built with Open MPI, also where MPICH is the default.
export MPICC ?= $(shell command -v mpicc.openmpi || echo mpicc)

PREFIX ?= $(HOME)/.local
TARGET := $(or $(CARGO_TARGET_DIR),target)
STAGE = src/api/packaging/stage.sh $(TARGET)/release
MANIFEST = $(DESTDIR)$(PREFIX)/share/doc/gpurun/installed-files
DIST = gpurun-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$(shell uname -m)

.PHONY: build install uninstall dist demo test test-apps soak test-gpu header kernel link-order lint bench

build:
	@.ci/packages $(BUILD_PACKAGES)
	cargo build --release --locked

install: build
	$(STAGE) $(TARGET)/stage
	umask 022 && mkdir -p "$(DESTDIR)$(PREFIX)"
	umask 022 && cp -RP --remove-destination $(TARGET)/stage/. "$(DESTDIR)$(PREFIX)"
	umask 022 && (cd $(TARGET)/stage && find . ! -type d) >"$(MANIFEST)"

uninstall:
	@test -f "$(MANIFEST)" || { echo "gpurun is not installed in $(DESTDIR)$(PREFIX); give the PREFIX that make install had" >&2; exit 1; }
	xargs -a "$(MANIFEST)" -d '\n' -I{} rm -f "$(DESTDIR)$(PREFIX)/{}"
	cd "$(DESTDIR)$(PREFIX)" && rm -rf share/doc/gpurun lib/python/gpurun lib/cmake/gpurun
	-rmdir "$(DESTDIR)$(PREFIX)/share/modulefiles/gpurun"

dist: build
	@.ci/packages $(DIST_PACKAGES)
	$(STAGE) $(TARGET)/dist/$(DIST) --bundle
	tar -C $(TARGET)/dist --owner=0 --group=0 -czf $(TARGET)/dist/$(DIST).tar.gz $(DIST)

demo:
	@.ci/packages $(DEMO_PACKAGES)
	cargo build --locked --features mpi --bin gpurun --example heat
	@examples/demo.sh target/debug/gpurun target/debug/examples/heat

# The tests install the release build. It ends on one core, so it has priority, and the other build fills the rest.
test: $(TOOLS)/installed
	cargo fetch --locked
	cargo build --locked --release -q & nice -n 19 cargo test --locked --features mpi --no-run; status=$$?; wait $$! && exit $$status
	cargo test --locked --features mpi

# Real programs, with gpurun and without. They take 5 GB.
test-apps: $(TOOLS)/installed $(APPS)/installed
	cargo build --locked --features mpi --example standin_driver
	cargo test --locked --features mpi --test it -- --ignored apps::

soak: $(TOOLS)/installed
	cargo build --locked --features mpi --example standin_driver
	GPURUN_SOAK_LAUNCHES=1000 cargo test --locked --features mpi --test it soak::

test-gpu: build
	@GPURUN=$(TARGET)/release/gpurun tests/test-gpu.sh

header:
	WRITE_HEADER=1 cargo test --locked --test it the_header_is_generated

# The compiler writes SPIR-V 1.4, and Level Zero promises only 1.2.
kernel:
	@.ci/packages intel-opencl-icd spirv-tools
	ocloc compile -q -file src/gpu/intel/kernel.cl -device pvc -spv_only -output_no_suffix -out_dir $(TARGET)/kernel
	spirv-dis $(TARGET)/kernel/kernel.spv | spirv-as --target-env spv1.2 -o src/gpu/intel/kernel.spv -
	spirv-val --target-env spv1.2 src/gpu/intel/kernel.spv

link-order:
	@.ci/packages $(TEST_PACKAGES)
	cargo rustc --release --locked --bin gpurun -- -C strip=none
	src/api/packaging/link-order.sh $(TARGET)/release/gpurun >$(TARGET)/link-order.ld
	mv $(TARGET)/link-order.ld src/api/packaging

lint: $(TOOLS)/installed
	cargo fmt --check
	cargo clippy --locked --all-targets --features mpi -- -D warnings
	shellcheck .ci/run .ci/packages examples/*.sh slurm/*.sh slurm/*.sbatch src/api/packaging/*.sh tests/*.sh tests/*/*.sh benches/*.sh
	$(TOOLS)/bin/ruff check --no-cache src tests examples
	PYTHONPATH=$(TOOLS) python3 -m mypy --strict --cache-dir target/mypy src/gpu/diagnosis/probe.py \
		src/api/python/gpurun src/api/packaging/wheel_backend.py

# BENCH=plan, node_files, launch, sampler, merge, tune, near, queue or farm runs one.
bench:
	@.ci/packages $(TEST_PACKAGES) numactl time parallel
	cargo build --locked --release --example standin_driver
	cargo bench --locked --bench '$(or $(BENCH),*)'

$(TOOLS)/installed: tests/requirements.txt Makefile
	@.ci/packages $(TEST_PACKAGES)
	python3 -m pip install --quiet --upgrade --target $(TOOLS) -r tests/requirements.txt
	# The doctor is tested on a real nvcc whose headers are missing.
	if command -v micromamba >/dev/null; then micromamba create -qy -p $(CURDIR)/$(TOOLS)/conda -c conda-forge cuda-nvcc-tools=12.9; fi
	if command -v micromamba >/dev/null; then for mpi in openmpi mpich; do \
		micromamba create -qy -p $(CURDIR)/$(TOOLS)/$${mpi}5 -c conda-forge $$mpi=5 || exit; done; fi
	if command -v micromamba >/dev/null; then micromamba create -qy -p $(CURDIR)/$(TOOLS)/apptainer -c conda-forge apptainer=1.4; fi
	-tests/rigs/nvidia-packages.sh $(TOOLS)/nvidia-driver
	-tests/rigs/grid-engine.sh fetch $(TOOLS)/grid-engine
	# Slurm 24.11, in a tree of its own. The tests that use it need root too.
	if [ $$(id -u) = 0 ]; then tests/rigs/with-trixie.sh $(TOOLS)/debian true; fi
	touch $@

# A test whose program could not be installed is skipped, so failures here are not fatal.
$(APPS)/installed: Makefile
	@.ci/packages $(APP_PACKAGES)
	rm -rf $(APPS) && mkdir -p $(APPS)
	-micromamba create -qy -p $(CURDIR)/$(APPS)/gromacs -c conda-forge 'gromacs=2026=nompi_h*'
	-micromamba create -qy -p $(CURDIR)/$(APPS)/mvapich -c conda-forge mvapich=4
	-micromamba create -qy -p $(CURDIR)/$(APPS)/torch -c conda-forge pytorch-cpu=2
	-micromamba create -qy -p $(CURDIR)/$(APPS)/hip -c conda-forge hip-runtime-amd=6.3.3
	-micromamba create -qy -p $(CURDIR)/$(APPS)/rocm-smi -c conda-forge rocm-smi=7.0.2
	-micromamba create -qy -p $(CURDIR)/$(APPS)/pocl -c conda-forge pocl-cpu=7.1 ocl-icd
	-DS_BUILD_OPS=0 $(APPS)/torch/bin/pip install --quiet lightning==2.6.6 accelerate==1.16.0 deepspeed==0.20.4
	python3 -m venv $(APPS)/intel && $(APPS)/intel/bin/pip install --quiet impi-rt==2021.19.3 mpi4py==4.1.2 || rm -rf $(APPS)/intel
	python3 -m venv $(APPS)/python && $(APPS)/python/bin/pip install --quiet jax==0.10.2 cupy-cuda12x==14.3.0 || rm -rf $(APPS)/python
	test -d $(APPS)/python -a -d $(APPS)/gromacs -a -d $(APPS)/mvapich -a -x $(APPS)/torch/bin/deepspeed -a -d $(APPS)/intel \
		-a -d $(APPS)/hip -a -d $(APPS)/rocm-smi -a -d $(APPS)/pocl && touch $@ || true
