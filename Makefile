# Every target sets up what it needs in $(VENV), from Python, make and a C compiler alone.
PYTHON ?= python3
VENV ?= .venv
# Some of the benchmarks' peers need an older Python, so they get an environment of their own.
PEER_PYTHON ?= python3.13
export PEER_VENV ?= $(abspath $(VENV))/peers
export R_PREFIX ?= $(abspath $(VENV))/r

WORK := $(abspath $(VENV))
export PATH := $(WORK)/bin:$(PATH)
PIP := "$(WORK)/bin/python" -m pip --quiet --disable-pip-version-check
SOURCES := pyproject.toml meson.build meson.options $(shell find src -name __pycache__ -prune -o -type f -print)

# Installs a variant of the build in $(WORK)/$@. Its arguments are the build directory and meson's options.
install-variant = rm -rf "$(WORK)/$@" && $(PIP) install --no-build-isolation --no-deps --target "$(WORK)/$@" \
	-Cbuild-dir="$(WORK)/$(1)" $(addprefix -Csetup-args=,$(2)) .

.PHONY: demo test lint downstream no-openmp sanitize arm large-arrays installs benchmark peers r-peers import-time docs docs-examples clean check-python
.PRECIOUS: $(VENV)/.group-%
.NOTPARALLEL:

demo: $(VENV)/.installed $(VENV)/.group-demo
	python examples/demo.py

# Idle threads that spin would take the cores from the other test processes.
test: $(VENV)/.installed $(VENV)/.group-test
	OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-lint $(VENV)/.stubs
	ruff check .
	ruff format --check .
	cython-lint src tests examples
	PYTHONPATH="$(WORK)/stubs" mypy

downstream: $(VENV)/.installed $(VENV)/.group-test
	$(PIP) install --no-build-isolation --no-deps ./examples/downstream
	python -m pytest -q examples/downstream/tests

# Only one module uses OpenMP, so the usual build directory serves.
no-openmp: $(VENV)/.installed $(VENV)/.group-test
	$(call install-variant,build,-Dopenmp=disabled)
	PYTHONPATH="$(WORK)/$@" python -c "from probreg._core.runtime.thread_team import has_openmp; assert not has_openmp()"
	PYTHONPATH="$(WORK)/$@" python -m pytest -q tests/core tests/test_hard_cases.py tests/concurrency/test_threads.py

SANITIZERS := -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 -Ddebug=true
KERNEL_TESTS := $(filter-out %/concurrency/ %/data/ %/docs/ %/install/ %/public_api/ %/scoring/ %/storage/,$(wildcard tests/[a-z]*/))
# Python itself is not instrumented, so the runtime has to come first, with the C++ library that it intercepts.
sanitize: $(VENV)/.installed $(VENV)/.group-test
	$(call install-variant,build-sanitize,$(SANITIZERS))
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
	PYTHONMALLOC=malloc PYTHONPATH="$(WORK)/$@" \
	python -m pytest -q --capture=sys $(or $(ARGS),$(KERNEL_TESTS) tests/data/test_*.py tests/test_hard_cases.py)

ARM_TESTS := tests/core tests/test_hard_cases.py
arm: $(VENV)/.installed $(VENV)/.group-test
	tests/arm/install.sh "$(WORK)/$@"
	python -m tests.arm.compare_kernels save "$(WORK)/$@/expected.npz"
	"$(WORK)/$@/python" -m tests.arm.compare_kernels compare "$(WORK)/$@/expected.npz"
	"$(WORK)/$@/python" -m pytest -q $(or $(ARGS),$(ARM_TESTS))

large-arrays: $(VENV)/.installed
	python tests/large_arrays.py

installs:
	for source in wheel sdist git; do tests/install/check.sh $(PYTHON) $$source || exit; done

import-time: $(VENV)/.installed
	python -m benchmarks.import_time

# These two variables, where they are set, halve the speed of BLAS for probreg and its peers alike.
benchmark: $(VENV)/.installed $(VENV)/.group-benchmark peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python -m benchmarks $(ARGS)

peers: $(PEER_VENV)/.peers-installed

R_PACKAGES := base betareg data.table fixest gamlss gamlss.data glmnet jsonlite lme4 mgcv ordinal pscl survival
r-peers:
	micromamba create --yes --quiet --prefix "$(R_PREFIX)" --channel conda-forge $(addprefix r-,$(R_PACKAGES))

# Stale generated pages would keep a removed name in the reference.
docs: $(VENV)/.installed $(VENV)/.group-docs
	rm -rf docs/reference/generated build/html
	sphinx-build --quiet --fail-on-warning --jobs auto docs build/html

docs-examples: $(VENV)/.installed $(VENV)/.group-test
	python -m tests.docs.examples $(or $(ARGS),README.md $(wildcard docs/*.md docs/*/*.md))

clean:
	rm -rf $(VENV) build dist

check-python:
	@"$(or $(wildcard $(WORK)/bin/python),$(PYTHON))" -c 'import sys; sys.version_info >= (3, 15) or sys.exit( \
	"probreg needs Python 3.15 or later, but %s is %s. Run: make clean && make PYTHON=python3.15" \
	% (sys.executable, sys.version.split()[0]))'

$(VENV)/.created: | check-python
	$(PYTHON) -m venv $(VENV)
	$(PIP) install "pip>=25.1"
	touch $@

$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(PIP) install --group $*
	touch $@

# PYENV_VERSION lets a pyenv shim find Python 3.13 despite .python-version.
$(PEER_VENV)/.peers-installed: pyproject.toml | $(VENV)/.created
	PYENV_VERSION=3.13 $(PEER_PYTHON) -m venv "$(PEER_VENV)"
	"$(WORK)/bin/python" -m pip --python "$(PEER_VENV)" --quiet --disable-pip-version-check install --group peers
	touch $@

# NumPy 2.6's stubs have some 60 overloads for indexing and for each operator, and mypy 2.5 multiplies them in nested
# expressions until it does not finish. So it reads an earlier release, which nothing else sees. That release has no
# wheel for Python 3.15, and any wheel has the same stubs.
$(VENV)/.stubs: | $(VENV)/.created
	$(PIP) install --no-deps --upgrade --only-binary :all: --python-version 3.14 --target "$(WORK)/stubs" "numpy==2.3.*"
	touch $@

# Everything runs against the wheel, as users do. The second install adds its dependencies.
$(VENV)/.installed: $(SOURCES) $(VENV)/.group-build
	rm -rf "$(WORK)/wheel"
	$(PIP) wheel --no-build-isolation --no-deps -w "$(WORK)/wheel" -Cbuild-dir="$(WORK)/build" -Csetup-args=-Dopenmp=auto .
	$(PIP) install --force-reinstall --no-deps "$(WORK)"/wheel/*.whl
	$(PIP) install "$(WORK)"/wheel/*.whl
	touch $@
