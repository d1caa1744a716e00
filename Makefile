PYTHON ?= python3
# Installed first and alone, so that pip takes a CPU build where one is on offer.
TORCH := torch==2.13.0
DART := 3.12.1
BIN := .venv/bin
READY := .venv/.ready
DEMO := build/demo
C_FILES = $(shell find src tests -name '*.c' -o -name '*.h' -o -name '*.hpp')

.PHONY: help setup test test-slow test-newest-torch docs lint format tools demo peers bench bench-llm bench-pyro bench-eager conformance conformance-eager models doctor-wheels libtorch-tables

help:
	@echo "make demo    compile ResNet-50, build wheels and classify a photograph with one"
	@echo "make test    run the tests, but for the slow ones"
	@echo "make lint    check formatting, types and import layers (make format mends the first)"
	@echo "make tools   fetch the Pythons, the Dart SDK and the libraries that tests use (needs micromamba)"
	@echo "make bench   measure beside four other runtimes, and draw docs/latency.svg"
	@echo "make test-slow         run the slow tests"
	@echo "make test-newest-torch run a slice of the tests on torch 2.14, with torchvision and timm"
	@echo "make docs              write the generated parts of docs/reference"
	@echo "make bench-llm         measure a language model beside llama.cpp, and its perplexity"
	@echo "make bench-pyro        measure NUTS beside Pyro and NumPyro"
	@echo "make bench-eager       measure our eager torch beside PyTorch"
	@echo "make conformance       run PyTorch's operator tests, and write docs/reference/conformance.md"
	@echo "make conformance-eager run them on eager torch, and write docs/reference/eager-operators.md"
	@echo "make models            compare trained models with eager, and write docs/reference/models.md"
	@echo "make doctor-wheels     run the doctor on published wheels, which pip fetches into WHEELS"
	@echo "make libtorch-tables   derive the doctor's tables of LibTorch from PyTorch's wheels"

setup: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(TORCH)
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@

# TESTS holds options for pytest, as in: make test TESTS='tests/cli -x'
PYTEST := -m pytest -n 2 --dist loadfile
test: $(READY)
	$(BIN)/python $(PYTEST) -m "not slow" $(TESTS)

test-slow: $(READY)
	$(BIN)/python $(PYTEST) -m slow $(TESTS)

docs: $(READY)
	$(BIN)/python -m conformance.reference

conformance: $(READY)
	$(BIN)/python -m conformance

conformance-eager: $(READY)
	$(BIN)/python -m conformance.eager --page

WHEELS ?= .tools/wheels
doctor-wheels: $(READY)
	$(BIN)/python -m conformance.wheels "$(WHEELS)"

libtorch-tables: $(READY)
	$(BIN)/python -m conformance.libtorch .tools/libtorch

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(C_FILES)

PYTHONS := $(foreach version,3.9 3.10 3.14 3.14t,.tools/python$(version)/bin/python)
CONDA_TOOLS := $(PYTHONS) .tools/dart/bin/dart .tools/actionlint/bin/actionlint
tools: $(CONDA_TOOLS) .tools/dart/version .tools/armv7/usr/bin/python .tools/aarch64/.ready \
	.tools/arm64/.ready .tools/executorch/.ready .tools/metal-bindings/.ready .tools/pyro-wheels/.ready

.tools/python3.9/bin/python: PACKAGES := python=3.9 pip
.tools/python3.10/bin/python: PACKAGES := python=3.10 pip
.tools/python3.14/bin/python: PACKAGES := python=3.14 python-gil pip
.tools/python3.14t/bin/python: PACKAGES := python-freethreading=3.14 pip
.tools/dart/bin/dart: PACKAGES := dart-sdk=$(DART)
.tools/actionlint/bin/actionlint: PACKAGES := actionlint
$(CONDA_TOOLS):
	@command -v micromamba >/dev/null || { echo "make tools needs micromamba on PATH" >&2; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D:/bin=)" \
		--override-channels --channel conda-forge $(PACKAGES)

# conda-forge's SDK lacks this file, and `dart analyze` crashes without it.
.tools/dart/version: .tools/dart/bin/dart
	echo $(DART) > $@

.tools/armv7/usr/bin/python:
	.ci/fetch-arm-python armel "$(CURDIR)/.tools/armv7"

# Compiling its modules under qemu would be slow, and ours can do it if it is of the same version.
.tools/aarch64/.ready: | $(READY)
	.ci/fetch-arm-python arm64 "$(CURDIR)/$(@D)"
	$(BIN)/python -m compileall -qq -x sitecustomize $(@D)/usr/lib/python3.*
	touch $@

# What pip needs beside the eager torch to install Pyro, on each Python and platform that is tested.
DOWNLOAD = .tools/python3.14/bin/python -m pip download --quiet --no-deps --only-binary=:all: --dest $(@D)
.tools/pyro-wheels/.ready: | .tools/python3.14/bin/python
	$(DOWNLOAD) pyro-ppl==1.9.2 pyro-api==0.1.2 opt-einsum==3.4.0 tqdm==4.70.2 typing-extensions==4.16.0
	$(DOWNLOAD) --python-version 3.10 numpy==2.0.0
	$(DOWNLOAD) --python-version 3.11 --platform manylinux_2_28_aarch64 numpy==2.4.6
	for abi in cp314 cp314t; do $(DOWNLOAD) --abi $$abi numpy==2.6.0 || exit; done
	for platform in ios_17_0_arm64_iphoneos ios_17_0_arm64_iphonesimulator android_24_arm64_v8a android_24_x86_64; do \
		$(DOWNLOAD) --python-version 3.13 --platform $$platform numpy==2.6.0 || exit; done
	touch $@

# For qemu: the OpenBLAS that stands in for Accelerate, and an XNNPACK.
.tools/arm64/.ready:
	.ci/fetch-debian-packages arm64 "$(CURDIR)/$(@D)" libopenblas0-serial libgfortran5 libgcc-s1 \
		libxnnpack0 libcpuinfo0 libpthreadpool0
	touch $@

# Tests only read files out of these wheels, which are never imported.
UNPACK = $(BIN)/python -m pip install --no-deps --only-binary=:all: --python-version 3.11 \
	--upgrade --no-compile --target $(@D)
.tools/executorch/.ready: | $(READY)
	$(UNPACK) executorch==1.6.0
	touch $@

.tools/metal-bindings/.ready: | $(READY)
	$(UNPACK) --platform macosx_14_0_arm64 mlx-metal==0.32.5 pyobjc-framework-Metal==13.1
	touch $@

demo: $(READY)
	rm -rf $(DEMO)
	$(BIN)/torchferry build hf:microsoft/resnet-50 --target ios --target host --out $(DEMO)/wheels
	$(BIN)/python examples/demo/save_photograph.py $(DEMO)/cat.ppm
	$(BIN)/python -m venv $(DEMO)/venv
	$(DEMO)/venv/bin/python -m pip install --no-index --find-links $(DEMO)/wheels resnet_50
	$(DEMO)/venv/bin/python -I examples/demo/classify.py $(DEMO)/cat.ppm

# The peers live apart, so that nothing in .venv can come to depend on them.
PEERS := .tools/peers/.ready .tools/litert/.ready
$(PEERS): .tools/%/.ready: benchmarks/requirements/%.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install $(TORCH)
	$(@D)/bin/python -m pip install $(TORCH) -r $<
	$(@D)/bin/python -m pip uninstall --yes openvino-telemetry
	touch $@

peers: $(PEERS)

# BENCH holds options for run.py, as in: make bench BENCH='--seconds 5'
bench: $(READY) $(PEERS)
	$(BIN)/python benchmarks/run.py --chart docs/latency.svg $(BENCH)
	.tools/peers/bin/python benchmarks/quantized.py
	$(BIN)/python benchmarks/training.py

NUMPYRO := .tools/numpyro/.ready
$(NUMPYRO): benchmarks/requirements/numpyro.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -r $<
	touch $@

bench-pyro: $(READY) $(NUMPYRO)
	$(BIN)/python benchmarks/sampling.py $(BENCH)

bench-eager: $(READY)
	$(BIN)/python benchmarks/eager.py $(BENCH)

# llama.cpp is built for this processor, since ready-made builds are several times slower.
LLAMA := .tools/llama/.built
$(LLAMA):
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" $(@D)/bin/python -m pip install \
		--no-cache-dir --no-binary llama-cpp-python llama-cpp-python==0.3.38 gguf
	touch $@

bench-llm: $(READY) $(LLAMA)
	$(BIN)/python benchmarks/llm.py $(BENCH)
	$(BIN)/python benchmarks/llm_perplexity.py --reuse

# torchvision needs a newer torch than .venv has. The dev extra pins the older one, so it is left out.
VISION := .tools/torchvision
$(VISION)/.ready: pyproject.toml
	test -x $(VISION)/bin/python || $(PYTHON) -m venv $(VISION)
	$(VISION)/bin/python -m pip install torch==2.14.1 torchvision==0.29.1
	$(VISION)/bin/python -m pip install -e '.[test]' timm
	touch $@

test-newest-torch: $(VISION)/.ready
	$(VISION)/bin/python $(PYTEST) -m newest_torch $(TESTS)

# Here because the timm models, and the backbone of the trained DETR, need that environment.
models: $(VISION)/.ready
	$(VISION)/bin/python -m conformance.models
