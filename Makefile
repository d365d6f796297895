# `make demo VENV=/path/to/env` uses an environment that exists, and the PyTorch that it has.
VENV ?= .venv
PYTHON ?= python3

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

SOURCES := $(shell find cmake include runtime compiler contract bridge devices python -type f \
                        -not -name '*.pyc') CMakeLists.txt pyproject.toml
C_FILES := $(shell find include runtime compiler contract bridge devices python examples tests benchmarks \
                        -name '*.[ch]' -o -name '*.cpp')

# Each environment has its own build folder.
BUILD := build/env-$(firstword $(shell echo '$(BIN)' | cksum))

# The environment holds a wheel after `make setup`, and an editable install after `make dev`.
IS_EDITABLE := $(wildcard $(VENV)/lib/*/site-packages/_*torch_graft*.pth)
EITHER_INSTALL := $(if $(IS_EDITABLE),dev,setup)

.PHONY: demo dev setup quick quick-c quick-check test test-c test-check test-check-ocl test-lanes \
        test-interpreter test-sanitizers repeats lanes factorizations launches sweeps libraries conformance versions packaging pins fuzz stress \
        standin h100 bench gpu gpu-offline lint lint-tools lint-style lint-types lint-tidy \
        spectra install-libraries install-versions aarch64 ci clean not-installed

demo: setup build/minimal.so
	GRAFT_DEVICE=build/minimal.so $(BIN)/python examples/finetune.py

# PyTorch holds one device a process, so each pair of a folder and a device has its own run.
SUITES := process.sim programs.ocl pjrt.pjrt compiled.host distributed.sim release.sim device.sim \
          nv.standin python_device.sim device.host npu.pjrt npu.sim threads.ocl threads.sim threads.host \
          products.watched kernels.lab claims.claiming listing.listing pins.dry
# The same folders on further devices: for `make repeats`, which CI runs, and for `make sweeps`.
REPEATED_SUITES := programs.pjrt compiled.ocl compiled.pjrt device.npy threads.pjrt
MORE_SUITES := programs.plain device.minimal compiled.sim threads.minimal threads.npy
TEST_RUNS := $(SUITES:%=test-%) test-check test-check-ocl test-lanes test-interpreter
REPEAT_RUNS := $(REPEATED_SUITES:%=test-%) test-sanitizers
JOBS ?= 2
SIDE_BY_SIDE = --no-print-directory --output-sync --keep-going --jobs $(JOBS)

# Threads that spin while they wait would take the time of the other run.
test repeats: export OMP_WAIT_POLICY = PASSIVE
test: setup
	$(MAKE) $(SIDE_BY_SIDE) $(TEST_RUNS)

repeats: setup
	$(MAKE) $(SIDE_BY_SIDE) $(REPEAT_RUNS)

test-sanitizers:
	$(BIN)/python -m pytest tests/process/test_c.py -m sweep

test-check:
	$(BIN)/graft check sim --quick

OCL_SAMPLE := add cumsum index_add max.reduction_with_dim nn.functional.avg_pool2d nonzero var
test-check-ocl:
	$(BIN)/graft check ocl --quick --jobs 1 --dtype float32 \
	    $(OCL_SAMPLE:%=--only ops/%)

# One test for each kind of kernel that a GPU gets. Ordered scatters are in tests/threads.
LANES_SAMPLE := \
    programs/test_fft.py::test_lengths_with_small_factors \
    programs/test_fusion.py::test_a_random_program[1] \
    programs/test_fusion.py::test_reductions_and_their_consumers_are_one_kernel \
    programs/test_contractions.py::test_the_error_of_a_deep_product_does_not_grow_with_its_depth \
    programs/test_contractions.py::test_an_infinite_weight_reaches_only_the_terms_that_it_is_in[phases] \
    programs/test_formulas.py::test_saturating_functions_reach_their_limits \
    programs/test_fused_attention.py::test_few_queries_and_a_long_cache[2-2500-heads1-widths1] \
    programs/test_spectra.py::test_eigh[17-torch.float32] \
    $(addprefix programs/test_semantics.py::test_, \
        every_16_bit_float_converts_both_ways \
        nan_and_infinity_propagate \
        more_elements_than_32_bits_count \
        an_index_out_of_range_touches_nothing_and_raises_once \
        large_columns_are_reduced_and_transposed_to_their_ends \
        updates_to_one_element_all_count \
        new_sizes_and_numbers_compile_nothing \
        random_bits_are_those_of_philox) \
    $(addprefix programs/test_scans_and_sorts.py::test_, \
        sorts_of_any_length sorts_of_strided_rows scans_of_any_length scans_of_columns_and_strided_rows \
        scans_keep_a_nan_and_round_once a_vocabulary_takes_a_few_launches_and_little_memory) \
    $(foreach case,reduced shifted swap,compiled/test_graphs.py::test_writes_to_inputs[$(case)])
test-lanes:
	$(BIN)/python -m pytest $(LANES_SAMPLE:%='tests/%') --device ocl --options lanes=64

# The interpreter, to which the C tests hold generated kernels, is itself held to the CPU.
# It keeps every element of every node, so the two largest tests are left out.
test-interpreter:
	$(BIN)/python -m pytest tests/programs/test_fusion.py::test_a_random_program \
	    tests/programs/test_complex.py tests/programs/test_semantics.py \
	    tests/programs/test_sparse_programs.py --device interpreting -k 'not 32_bits and not a_long_sum'

test-compiled.sim: OPTIONS = programs=graphs
test-threads.host test-products.watched: OPTIONS = programs=all
test-threads.ocl: OPTIONS = lanes=64
test-npu.pjrt: FLAWS = neuron
NO_64_BITS := programs=all,missing_dtypes=int64+float64+complex128
test-npu.sim: OPTIONS = $(NO_64_BITS)
test-%:
	$(BIN)/python -m pytest tests/$(basename $*) --device $(subst .,,$(suffix $*)) \
	    --options '$(OPTIONS)' --flaws '$(FLAWS)' -m 'not sweep'

# A sample of everything in two minutes: runs and their devices, the longest first.
QUICK_RUNS := device.sim lanes.ocl pins.dry process.sim translation.pjrt model.plain compiled.host \
              claims.claiming kernels.lab distributed.sim identity.npy
QUICK_device := $(addprefix device/test_,autocast.py fallback.py identity.py layers.py rules.py \
                    copies.py::test_random_copies_match_the_cpu streams.py::test_events_order_and_time \
                    memory.py::test_limit_raises_with_the_sizes_and_the_program_goes_on) \
                threads/test_writes.py
QUICK_lanes := $(filter-out compiled/% programs/test_spectra% %32_bits_count %both_ways,$(LANES_SAMPLE))
QUICK_pins := pins
QUICK_process := process/test_private_names.py process/test_tree.py release/test_links.py \
                 process/test_cli.py::test_the_installed_command_lists_the_bundled_devices \
                 release/test_abi.py::test_sizes_offsets_and_constants_are_those_released \
                 python_device/test_kernels.py::test_arguments_and_results
QUICK_translation := pjrt/test_translation.py::test_floats_are_not_taken_for_real_numbers \
                     programs/test_few_rows.py
QUICK_model := programs/test_whole_models.py::test_three_steps_match_the_cpu[gpt2]
QUICK_compiled := $(addprefix compiled/test_graphs.py::test_,dynamic_sizes_in_backward \
                      a_chain_and_its_reduction_are_one_kernel mutated_and_aliased_inputs)
QUICK_claims := claims
QUICK_kernels := kernels
QUICK_distributed := distributed/test_backend.py::test_coalesced_and_functional_forms
QUICK_identity := device/test_identity.py

quick: export OMP_WAIT_POLICY = PASSIVE
quick: dev
	$(MAKE) $(SIDE_BY_SIDE) \
	    quick-c $(QUICK_RUNS:%=quick-%) quick-check

quick-c:
	$(MAKE) --no-print-directory test-c JOBS=1 CTEST_FLAGS='--progress -E ^ocl_'

quick-check:
	MAKEFLAGS= $(BIN)/graft check sim --quick --jobs 1 --dtype float32 --only ops/add --only ops/nonzero

quick-lanes.ocl: OPTIONS = lanes=64
# Without MAKEFLAGS, since the Ninja that an import starts cannot reach make's job server.
quick-%:
	MAKEFLAGS= $(BIN)/python -m pytest --quiet $(QUICK_$(basename $*):%='tests/%') \
	    --device $(subst .,,$(suffix $*)) --options '$(OPTIONS)'

# The C tests alone, with no Python. For example: make test-c SANITIZE=address,undefined ONLY=copy
comma := ,# In a folder's name, it would split the linker's -rpath.
C_BUILD := build/c$(subst $(comma),-,$(SANITIZE:%=-%))
test-c: $(C_BUILD)/build.ninja
	cmake --build $(C_BUILD)
	ctest --test-dir $(C_BUILD) --output-on-failure --no-tests=error -j $(JOBS) $(ONLY:%=-R '%') $(CTEST_FLAGS)

$(C_BUILD)/build.ninja:
	cmake -S . -B $(C_BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Debug -DGRAFT_BUILD_TESTS=ON -DGRAFT_WERROR=ON \
	    -DGRAFT_SANITIZE=$(SANITIZE)

# The C tests for 64-bit Arm, under QEMU. The two variables are for the kernels that they compile.
aarch64:
	cmake -S . -B build/aarch64 -G Ninja --toolchain cmake/aarch64.cmake -DCMAKE_C_FLAGS=-O2 \
	    -DGRAFT_BUILD_TESTS=ON -DGRAFT_WERROR=ON
	cmake --build build/aarch64
	CC=aarch64-linux-gnu-gcc RANDOM_CC=aarch64-linux-gnu-gcc ctest --test-dir build/aarch64 \
	    --output-on-failure --no-tests=error -j $(JOBS) $(ONLY:%=-R '%')

# All that `make test` and `make repeats` run on ocl, with the schedule that GPUs get.
lanes: export OMP_WAIT_POLICY = PASSIVE
lanes: export GRAFT_OPTIONS = lanes=64
lanes: setup
	$(MAKE) $(SIDE_BY_SIDE) OPTIONS=$(GRAFT_OPTIONS) \
	    $(addprefix test-,$(filter %.ocl,$(SUITES) $(REPEATED_SUITES))) test-check-ocl

# Rewrites the routes, launch counts and printed programs that tests/pins expects.
pins: $(EITHER_INSTALL)
	$(BIN)/python -m pytest tests/pins --device dry --repin

# Factorizations and solves of every dtype, blocked sizes and hard inputs.
factorizations: setup
	for device in ocl 'ocl --options lanes=64' pjrt; do \
	    $(BIN)/python -m pytest tests/programs/test_factorizations.py \
	        tests/programs/test_saved_factors.py --device $$device || exit; done

# Data-parallel training under torchrun and under spawn, on each device.
launches: setup
	$(BIN)/python -m pytest tests/distributed -m sweep

# Eigenvalues and singular values of hard matrices, in every dtype and under each schedule.
spectra: setup
	for device in ocl 'ocl --options lanes=64' pjrt; do \
	    $(BIN)/python -m pytest tests/programs/test_spectra.py --device $$device || exit; \
	done

# The tests of programs that `make test` has no time for.
sweeps: setup
	$(MAKE) $(SIDE_BY_SIDE) $(MORE_SUITES:%=test-%)
	for run in ocl 'ocl --options lanes=64' pjrt plain; do \
	  $(BIN)/python -m pytest tests/programs -m sweep --device $$run || exit; done
	$(BIN)/python -m pytest tests/python_device -m sweep
	$(BIN)/python -m pytest tests/pjrt -m sweep --device pjrt
	$(BIN)/python -m pytest tests/npu -m sweep --device pjrt --flaws neuron
	$(BIN)/python -m pytest tests/npu -m sweep --device sim --options $(NO_64_BITS)

# Other libraries, with their defaults. PyTorch is pinned, since pip might change it to suit one.
THIS_TORCH = "$$($(BIN)/python -m pip list --format freeze | grep '^torch==')"
install-libraries: setup
	$(BIN)/python -m pip install --quiet 'torch-graft[libraries]' $(THIS_TORCH)

libraries: install-libraries
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest tests/libraries

# All of PyTorch's samples in every dtype, with a page for each device in build/conformance.
CONFORMING ?= sim host ocl pjrt build/minimal.so examples/python/numpy_device.py
conformance: setup build/minimal.so
	@mkdir -p build/conformance
	status=0; for device in $(CONFORMING); do \
	    report=build/conformance/$$(basename $${device%.*}); \
	    $(BIN)/graft check $$device --html $$report.html --json $$report.json || status=1; \
	done; exit $$status

# With no GPU: the contract, each op in float32 and a sample in bfloat16, on nv over the stand-in.
STANDIN_SAMPLE := add addmm amax bmm cat cumsum index_add logsumexp matmul mul sort sum var \
                  $(addprefix nn.functional.,conv2d cross_entropy embedding gelu layer_norm linear \
                      rms_norm scaled_dot_product_attention silu) softmax
standin: setup
	options=$$($(BIN)/python tests/standin.py) && GRAFT_OPTIONS=$$options $(BIN)/graft check nv \
	    --jobs $(JOBS) --json build/standin.json --only contract --only 'ops/*/float32/forward' \
	    $(STANDIN_SAMPLE:%=--only ops/%/bfloat16/forward)

# With no GPU: NVIDIA's PJRT plugin compiles a sample of programs for an H100.
H100_PACKAGES ?= jax-cuda13-pjrt nvidia-cuda-nvcc nvidia-nvvm
build/h100: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ $(H100_PACKAGES)

h100: $(EITHER_INSTALL) build/h100
	MAKEFLAGS= H100_SITE=$(abspath build/h100) $(BIN)/python -m pytest tests/h100 -rP

# One wheel and one plugin on each of these builds of PyTorch, which .ci/versions.py explains.
TORCHES ?= 2.10 2.13 here conda:2.10 conda:2.13 conda:2.14
versions: setup
	$(INSTALL_WHEEL) --no-deps --upgrade --target build/versions/site .
	MAKEFLAGS= $(BIN)/python .ci/versions.py $(TORCHES)

install-versions: | $(BIN)/python
	$(BIN)/python .ci/versions.py --install $(firstword $(TORCHES))

# Installs from a wheel, an sdist and git, and on free-threaded Python, and works outside the checkout.
packaging: setup
	$(BIN)/python -m pip install --quiet build
	$(BIN)/python -m pytest tests/packaging

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60
FUZZED := $(filter-out %/main.c, \
              $(wildcard runtime/*/*.c compiler/ir/*.c compiler/lang/*.c compiler/lang/parser/*.c)) \
          $(addprefix devices/,common/cc.c common/identity.c common/processor.c common/settings.c \
                               pjrt/options.c sim/dtype.c sim/injection.c sim/options.c)
fuzz: setup
	@mkdir -p build/fuzz/corpus
	$(FUZZ_CC) -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -D_GNU_SOURCE \
	    -I. -Iinclude -Idevices tests/fuzz/parsers.c $(FUZZED) -o build/fuzz/parsers
	build/fuzz/parsers -max_total_time=$(FUZZ_SECONDS) -timeout=5 -max_len=512 -artifact_prefix=build/fuzz/ \
	    build/fuzz/corpus tests/fuzz/seeds

stress: setup
	for device in sim host minimal; do \
	    $(BIN)/python -m pytest tests/device -k test_exit --exits 100 --device $$device || exit; \
	done

bench: setup
	$(BIN)/python -m pip install --quiet matplotlib tinygrad torchvision $(THIS_TORCH)
	bash -o pipefail -c '$(BIN)/python benchmarks/run.py | tee build/bench.txt'
	$(BIN)/python benchmarks/plot.py build/bench.txt build/figures.svg
	$(BIN)/python benchmarks/counts.py

# What `make gpu` needs on a machine with no network. Run it where there is one, and copy the folder.
OFFLINE := build/offline
gpu-offline: $(BUILD)/installed
	$(BIN)/python -m pip download --quiet --no-deps --python-version 3.10 --platform any \
	    --only-binary :all: --dest $(OFFLINE) expecttest tomli

# Uses $(PYTHON) as it is, with its PyTorch, and installs nothing into it. docs/user/nv.md has the parts.
PARTS ?=
RESULTS ?= build/gpu/results
GPU_SITE := $(abspath build/gpu/site)
gpu: export PYTHONPATH := $(GPU_SITE):$(abspath benchmarks)
gpu: export PATH := $(subst $(BIN):,,$(PATH))
gpu: export HF_HUB_OFFLINE = 1
gpu:
	rm -rf $(GPU_SITE)
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --target $(GPU_SITE) \
	    --config-settings=build-dir=build/gpu/build . $(wildcard $(OFFLINE)/*.whl)
	$(PYTHON) -c 'import nvidia, os; os.symlink(nvidia.__path__[0], "$(GPU_SITE)/nvidia")'
	$(PYTHON) -m torch_graft build
	$(PYTHON) -m gpu --results $(RESULTS) $(GPU_FLAGS) $(PARTS)

setup: $(BUILD)/installed
	$(BIN)/graft build

build/minimal.so: examples/minimal/minimal.c include/graft/plugin.h
	@mkdir -p build
	cc -shared -fPIC -I include $< -o $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

BUILD_TOOLS := 'scikit-build-core>=0.11' 'cmake>=3.26' ninja
INSTALL_WHEEL = $(BIN)/python -m pip install --quiet --no-build-isolation \
                --config-settings=build-dir=$(BUILD) --config-settings=cmake.define.GRAFT_WERROR=ON

$(BUILD)/installed: $(SOURCES) $(if $(IS_EDITABLE),not-installed) \
                    $(if $(wildcard $(BIN)/graft),,not-installed) | $(BIN)/python
	@echo 'Installing Graft in $(VENV). PyTorch, if it is not there yet, is several GB.'
	$(if $(IS_EDITABLE),@echo 'This replaces the editable install. `make dev` brings it back.')
	$(BIN)/python -m pip install --quiet $(BUILD_TOOLS)
	$(INSTALL_WHEEL) '.[test]'
	touch $@

# An editable install lists the Python modules, so it is redone when one comes or goes.
DEV_STAMP := build/editable/installed-$(firstword \
                 $(shell (echo '$(BIN)'; find python -name '*.py' | sort) | cksum))
dev: $(DEV_STAMP)
	cmake --build build/editable

$(DEV_STAMP): pyproject.toml $(if $(IS_EDITABLE),,not-installed) | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(BUILD_TOOLS) 'torch>=2.10'
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable '.[test]'
	rm -f build/editable/installed-*
	touch $@

LINT_RUNS := lint-style lint-tidy lint-types
lint: lint-tools
	$(MAKE) $(SIDE_BY_SIDE) $(LINT_RUNS)

lint-tools: $(if $(IS_EDITABLE),dev,$(BUILD)/installed)
	$(BIN)/python -m pip install --quiet matplotlib mypy ruff types-tqdm

lint-style:
	@clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .

lint-types:
	$(BIN)/mypy

lint-tidy:
	@$(BIN)/python .ci/tidy.py $(C_FILES)

# What .ci/run checks of the wheel. Most runs keep only one core busy, and some wait, so they go side
# by side. Nothing installs into the environment while a run uses it.
ci: export OMP_WAIT_POLICY = PASSIVE
ci:
	$(MAKE) $(SIDE_BY_SIDE) setup install-versions
	$(MAKE) $(SIDE_BY_SIDE) lint-tools
	$(MAKE) $(SIDE_BY_SIDE) $(LINT_RUNS) $(REPEAT_RUNS) $(TEST_RUNS)
	$(MAKE) $(SIDE_BY_SIDE) install-libraries
	$(MAKE) $(SIDE_BY_SIDE) versions libraries

clean:
	rm -rf build
