# `make train` and `make test` need only Python 3.11 or later, and make.
PYTHON ?= python3
ROOT_DIR ?= runs/$(shell date +%Y%m%d-%H%M%S)
POLICY ?= pretrained

BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=worksteal
INSTALLED := .venv/.installed
INSTALLED_FOR_TESTS := .venv/.installed-for-tests
INSTALLED_MLGO := .venv-mlgo/.installed

.PHONY: install train lint check test mlgo test-mlgo clang benchmark suite tune-suite corpus traces pretrained

install: $(INSTALLED)

train: $(INSTALLED)
	$(BIN)/python train_semisupervised.py --gin_files=gin_configs/default.gin \
	  $(foreach name,zstd brotli lz4,--trace=traces/$(name).tfrecord.gz) \
	  $(foreach name,stb lua,--eval_trace=traces/$(name).tfrecord.gz) \
	  --gin_bindings=data.ranges=False --root_dir='$(ROOT_DIR)'

lint: $(INSTALLED_FOR_TESTS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror compiler_opt/plugin/*.c* compiler_opt/plugin/*/*.h \
	  benchmarks/suite/drivers/*
	$(BIN)/mypy

check: lint
	$(PYTEST) -m 'not slow'

# On a new machine, apt and pip each take a minute or more and use one core.
# The tests start Python hundreds of times, and it may be set to keep no bytecode.
test:
	@$(MAKE) --no-print-directory --jobs=2 lint clang
	@$(BIN)/python -m compileall -q compiler_opt
	$(PYTEST)

mlgo: $(INSTALLED_MLGO)

test-mlgo:
	@$(MAKE) --no-print-directory --jobs=2 $(INSTALLED_FOR_TESTS) mlgo clang
	$(PYTEST) tests/mlgo/with_mlgo.py

clang:
	@sh scripts/install_clang.sh

benchmark: $(INSTALLED_FOR_TESTS)
	$(BIN)/python -m benchmarks.speed

suite: $(INSTALLED_FOR_TESTS)
	$(BIN)/python -m benchmarks.suite.measure --policy_path='$(POLICY)'

tune-suite: $(INSTALLED_FOR_TESTS)
	$(BIN)/python -m benchmarks.suite.tune

corpus: $(INSTALLED_FOR_TESTS)
	$(BIN)/python -m benchmarks.suite.executed
	$(BIN)/python -m scripts.build_corpus
	$(BIN)/python -m benchmarks.suite.collect

traces: $(INSTALLED_FOR_TESTS)
	$(BIN)/python -m benchmarks.suite.executed --programs=zstd,lz4,stb,lua
	$(BIN)/python -m scripts.build_corpus --projects=zstd,brotli,lz4,stb,lua \
	  --build=O2 --build=ranges/O2 --build=ranges/Oz
	$(BIN)/python -m scripts.bundle_traces

# It resumes if it is stopped. To start afresh, remove the folders that it names in runs/.
PRETRAIN := $(BIN)/compiler-opt train_semisupervised --cache_dir=runs/cache
pretrained: traces
	$(BIN)/python -m benchmarks.suite.executed --programs=train,validation
	$(BIN)/python -m scripts.build_corpus --split=train --split=validation
	$(BIN)/python -m benchmarks.suite.collect --programs=train,validation
	$(PRETRAIN) --gin_files=corpus.gin --trace=corpus/train --trace=corpus/profiled/train \
	  --eval_trace=corpus/validation --root_dir=runs/encoder
	$(BIN)/python -m scripts.train_on_corpus --gin_files=ranges.gin --encoder=runs/encoder \
	  --root_dir=runs/policy
	$(BIN)/python -m scripts.train_on_corpus --gin_files=stock.gin --root_dir=runs/stock
	$(PRETRAIN) --gin_files=corpus.gin --trace=corpus/aarch64/train \
	  --eval_trace=corpus/aarch64/validation --root_dir=runs/aarch64
	$(PRETRAIN) --gin_files=general.gin --trace=corpus/ranges/O3/train --trace=corpus/ranges/Oz/train \
	  $(foreach name,brotli lz4,--trace=traces/$(name).tfrecord.gz) \
	  $(foreach name,stb lua,--eval_trace=traces/$(name).tfrecord.gz) --root_dir=runs/general
	$(BIN)/python -m scripts.bundle_pretrained runs

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("error: this needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	@echo "Installing the dependencies into .venv; this takes a minute or two."
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

$(INSTALLED_FOR_TESTS): $(INSTALLED) requirements-dev.txt
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt
	touch $@

$(INSTALLED_MLGO): requirements-mlgo.txt
	@$(PYTHON) -c 'import sys; sys.version_info[:2] == (3, 11) or sys.exit("error: the TensorFlow of ml-compiler-opt needs Python 3.11. Name it: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv-mlgo
	@echo "Installing ml-compiler-opt into .venv-mlgo; this takes a minute or two."
	.venv-mlgo/bin/python -m pip install --quiet --requirement requirements-mlgo.txt
	.venv-mlgo/bin/python -m pip install --quiet --no-deps --ignore-requires-python \
	  ml-compiler-opt==0.0.1.dev202401270006
	touch $@
