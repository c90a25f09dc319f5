# Every target first installs what it lacks: Debian's packages through apt, and Python's into .venv.
# On another system, install the same libraries yourself and pass `APT=true`.
# docs/development.md describes the targets.

APT ?= $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get
PYTHON ?= python3
JOBS ?= $(shell nproc)

venv := .venv
bin := $(venv)/bin

debian.build := ca-certificates ccache cmake g++ ninja-build pkgconf python3-dev python3-venv \
  libcli11-dev libfmt-dev libhdf5-dev libhwy-dev libjpeg-dev libopenmpi-dev libpng-dev \
  libpcre2-dev libprotobuf-dev libpugixml-dev libutf8proc-dev libvulkan-dev libzip-dev \
  nlohmann-json3-dev ocl-icd-opencl-dev protobuf-compiler zlib1g-dev
debian.test := dataset-fashion-mnist graphviz iproute2 libgmock-dev libgtest-dev \
  mesa-vulkan-drivers mlir-22-tools openmpi-bin pocl-opencl-icd
debian.lint := clang-format-19 clang-tidy-19
debian.clang := clang-19 libclang-rt-19-dev llvm-19
debian.neon := g++-aarch64-linux-gnu qemu-user

cpp_folders := cli examples include python src tests
cpp_files = $(shell find $(cpp_folders) -name '*.[ch]pp')

# Each part of test-all also runs alone. PART-N is the Nth shard of a part that would take too long.
sanitize_python := $(addprefix sanitize-python-,1 2 3)
front_ends := $(addprefix front-ends-,1 2)
iree_models := $(addprefix iree-models-,1 2)
parts := test tables includes sanitize-cpp $(sanitize_python) races neon tensorflow models \
  $(front_ends) iree-ops $(iree_models) packaging-python packaging-cpp

.PHONY: build examples demo dist test-all $(parts) zoo bench lint format clean build-tests
.PHONY: build-sanitized sanitize fuzz
.NOTPARALLEL:

# The library, the command and the Python package. .venv points at them, so a rebuild is enough.
build: $(venv)/.build
	$(call configure,OFF,OFF)
	cmake --build build -j $(JOBS)

examples: $(venv)/.build
	$(call configure,OFF,ON)
	cmake --build build -j $(JOBS)

demo: build $(venv)/.demo
	$(bin)/python examples/classify.py

# An sdist, and a wheel from it. The wheel takes in Debian's libraries, but none that belongs to a
# GPU's driver or to a cluster.
DIST ?= dist
dist: $(venv)/.dist
	$(bin)/python -m build -C build-dir=build --outdir $(DIST)
	PATH="$(CURDIR)/$(bin):$$PATH" auditwheel repair --wheel-dir $(DIST) --strip \
	  --exclude 'libOpenCL.so*' --exclude 'libmpi.so*' --exclude 'libwgpu_native*' $(DIST)/*-linux_*.whl
	rm $(DIST)/*-linux_*.whl

parallel_pytest = $(bin)/pytest -n $(JOBS) --dist worksteal
ordinary = -m 'not zoo and not packaging'
# $(call shard,TARGETS), in a pattern rule for those targets.
shard = --shard=$*/$(words $(1))

test: build-tests $(venv)/.test
	ctest --preset release -j $(JOBS)
	$(parallel_pytest) $(ordinary) --subset=covering

test-all: $(parts)

tables: build-tests $(venv)/.test
	$(parallel_pytest) $(ordinary) --subset=rest

# The unity build hides a missing include, so this parses each source on its own.
includes: debian-test debian-lint $(venv)/.build
	$(call configure,ON,ON)
	cmake --build build --target plait_schemas
	$(bin)/python .ci/tidy.py --jobs $(JOBS) --each-file

# The tests marked `zoo`. Three files have parts of their own, and `models` runs all the others.
keras_2_tests := tests/python/test_keras_layers.py
front_end_tests := tests/python/test_front_end_zoo.py
iree_op_tests := tests/python/test_tosa_ops.py

models: build-tests $(venv)/.test
	$(bin)/pytest -m zoo $(addprefix --ignore=,$(keras_2_tests) $(front_end_tests) $(iree_op_tests))

tensorflow: build-tests $(venv)/.test $(venv)/.tensorflow
	$(venv)/tensorflow/bin/pytest tests/tensorflow
	$(bin)/pytest -m zoo $(keras_2_tests)

$(front_ends): front-ends-%: build-tests $(venv)/.test
	$(bin)/pytest $(front_end_tests) -k 'not iree' $(call shard,$(front_ends))

$(iree_models): iree-models-%: build-tests $(venv)/.test
	$(bin)/pytest $(front_end_tests) -k iree $(call shard,$(iree_models))

iree-ops: build-tests $(venv)/.test
	$(parallel_pytest) -m zoo $(iree_op_tests)

python_packaging := wheel or extra or pip or binding
packaging-python: build-tests $(venv)/.test $(venv)/.dist
	$(bin)/pytest -m packaging -k '$(python_packaging)'

packaging-cpp: build-tests $(venv)/.test
	$(bin)/pytest -m packaging -k 'not ($(python_packaging))'

zoo: build $(venv)/.test
	$(bin)/python benchmarks/front_ends.py

bench: build $(venv)/.bench $(venv)/.llama-cpp $(venv)/.tensorflow
	$(bin)/python benchmarks/cpu.py
	$(bin)/python benchmarks/cpu.py --wide
	$(bin)/python benchmarks/cpu.py --threads 1
	$(bin)/python benchmarks/cpu.py --batch 16 resnet50 bert_base
	$(bin)/python benchmarks/cpu.py --avx2
	$(bin)/python benchmarks/ops.py
	$(bin)/python benchmarks/bfloat16.py
	$(bin)/python benchmarks/quantized.py
	$(bin)/python benchmarks/quantized.py --avx2
	$(bin)/python benchmarks/packed.py --rows 1 64
	$(bin)/python benchmarks/accuracy.py resnet18 resnet50
	$(bin)/python benchmarks/overheads.py
	$(bin)/python benchmarks/concurrency.py
	$(bin)/python benchmarks/shapes.py
	$(bin)/python benchmarks/training.py
	$(bin)/python benchmarks/distributed.py
	$(bin)/python benchmarks/sessions.py
	$(bin)/python benchmarks/memory.py
	$(bin)/python benchmarks/growth.py
	$(bin)/python benchmarks/conformance.py
	$(bin)/python benchmarks/generation.py
	$(bin)/python benchmarks/tokenizing.py

# clang-tidy reads the compile commands and the generated headers, and mypy the generated stubs.
# Both keep their caches outside the checkout, as ccache does, so that a fresh clone finds them.
lint: build-tests debian-lint $(venv)/.test $(venv)/.lint
	@echo clang-format
	@clang-format-19 --dry-run --Werror $(cpp_files)
	$(bin)/ruff format --check
	$(bin)/ruff check
	$(bin)/mypy --cache-dir "$${XDG_CACHE_HOME:-$$HOME/.cache}/plait-mypy"
	@echo clang-tidy
	@$(bin)/python .ci/tidy.py --jobs $(JOBS)

format: debian-lint $(venv)/.lint
	@clang-format-19 -i $(cpp_files)
	$(bin)/ruff check --select I --fix
	$(bin)/ruff format

clean:
	rm -rf build .venv

build-tests: debian-test $(venv)/.build
	$(call configure,ON,ON)
	cmake --build build -j $(JOBS)

build-sanitized: debian-build debian-test debian-clang $(venv)/.build
	cmake --preset sanitize $(with_python)
	cmake --build --preset sanitize -j $(JOBS)

sanitize: sanitize-cpp $(sanitize_python)

sanitize-cpp: build-sanitized
	ctest --preset sanitize -j $(JOBS)

# The Python tests, with the instrumented command and library in place of the usual ones. They leave
# out the emulated GPUs, whose kernels no sanitizer sees.
sanitized_pytest = ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  $(parallel_pytest) --capture=sys --devices=cpu $(ordinary) $(call shard,$(sanitize_python))
$(sanitize_python): sanitize-python-%: build-sanitized build-tests $(venv)/.test
	PLAIT_TEST_COMMAND="$(CURDIR)/build/sanitize/bin/plait" \
	  $(sanitized_pytest) tests/python/test_command*.py
	LD_PRELOAD="$$(clang++-19 -print-file-name=libclang_rt.asan-$$(uname -m).so)" \
	  LD_LIBRARY_PATH="$(CURDIR)/build/sanitize/lib" \
	  $(sanitized_pytest) --ignore-glob '*/test_command*.py'

races: debian-build debian-test debian-clang
	cmake --preset races
	cmake --build --preset races -j $(JOBS)
	ctest --preset races -j $(JOBS)

# The fuzzer starts from the small files that the tests write and read. The plug-in that keeps them
# wraps the loaders, so the API's page would not match.
build/corpora:
	$(MAKE) build-tests $(venv)/.test $(venv)/.tensorflow
	PYTHONPATH=tests/fuzz $(bin)/pytest -p seeds -n $(JOBS) --devices=cpu \
	  $(ordinary) -k 'not api_page'
	PYTHONPATH=tests/python $(bin)/python tests/fuzz/seeds.py
	PYTHONPATH=tests/fuzz $(venv)/tensorflow/bin/pytest -p seeds tests/tensorflow

# An input that breaks a reader is left in build/corpora. A tensor above 64 MiB is refused, as if
# memory had run out.
READERS ?= $$(basename -a build/corpora/*/)
FUZZ_SECONDS ?= 600
fuzz: build-sanitized | build/corpora
	printf '%s\n' $(READERS) | ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=64 \
	  xargs -P $(JOBS) -I@ build/sanitize/bin/plait_fuzz --reader=@ build/corpora/@ \
	  -max_total_time=$(FUZZ_SECONDS) -timeout=20 -malloc_limit_mb=0 -artifact_prefix=build/corpora/@-

neon: debian-build debian-test debian-neon
	cmake -S tests/neon -B build/neon -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
	cmake --build build/neon -j $(JOBS)
	ctest --test-dir build/neon --output-on-failure

# CMake also asks this Python where WebGPU's library is.
with_python = -DPython_EXECUTABLE="$(CURDIR)/$(bin)/python"
# $(call configure,TESTS,EXAMPLES)
configure = cmake --preset release -DPLAIT_BUILD_TESTS=$(1) -DPLAIT_BUILD_EXAMPLES=$(2) \
  -DPLAIT_BUILD_PYTHON=ON $(with_python)

debian-%:
	@dpkg -s $(debian.$*) >/dev/null 2>&1 || \
	  { $(APT) update && $(APT) install -y --no-install-recommends $(debian.$*); }

$(bin)/uv: | debian-build
	$(PYTHON) -m venv $(venv)
	$(bin)/pip install -q uv
	echo "$(CURDIR)/build/python" > "$$(echo $(venv)/lib/python*/site-packages)/plait.pth"
	ln -sf ../../build/bin/plait $(bin)/plait

# TensorFlow has an environment of its own. Keras would otherwise load it beside PyTorch.
$(venv)/.tensorflow: pyproject.toml $(bin)/uv
	$(bin)/uv venv -q --allow-existing --python $(bin)/python $(venv)/tensorflow
	$(bin)/uv pip install -q --system-certs --python $(venv)/tensorflow --group tensorflow
	cp $(venv)/lib/python*/site-packages/plait.pth $(venv)/tensorflow/lib/python*/site-packages
	touch $@

# llama.cpp is compiled for this machine's CPU.
$(venv)/.llama-cpp: pyproject.toml $(bin)/uv
	CMAKE_ARGS=-DGGML_NATIVE=ON $(bin)/uv pip install -q --system-certs --python $(venv) \
	  --no-binary llama-cpp-python --group llama-cpp
	touch $@

# A stamp for each dependency group of pyproject.toml.
$(venv)/.%: pyproject.toml $(bin)/uv
	$(bin)/uv pip install -q --system-certs --python $(venv) -r pyproject.toml --group $*
	touch $@
