# Each target makes the virtual environment that it needs. Only Python and make are assumed.
PYTHON ?= python3
PIP = -m pip install --quiet --disable-pip-version-check

# Many tests start Python, which would compile relight's source again each time.
unexport PYTHONDONTWRITEBYTECODE

PACKAGE_TESTS = tests/slow/test_package_models.py
PACKAGE_SITE = .venv/apart/site-packages

.PHONY: demo test test-slow test-platforms fuzz bench format clean

demo: .venv-demo/ready
	.venv-demo/bin/python examples/speech_segments.py

test: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict src
	.venv/bin/lint-imports
	.venv/bin/python -m pytest -q -n auto --maxprocesses 4 $(ARGS)

test-slow: .venv/ready-slow
	.venv/bin/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal tests/slow --ignore $(PACKAGE_TESTS)
	PYTHONPATH=$(PACKAGE_SITE) .venv/bin/python -m pytest -q -n auto --maxprocesses 4 $(PACKAGE_TESTS)

include tools/platforms.mk

test-platforms: .venv/ready $(READY)
	PLATFORMS_DIR=$(ENVIRONMENTS) PLATFORMS="$(PLATFORMS)" \
		.venv/bin/python -m pytest -q -n auto --maxprocesses 4 tests/platforms $(ARGS)

# Ten minutes for each reader. It fails if any left a finding.
fuzz: .venv/ready-fuzz
	rm -rf .fuzz/*/findings
	for target in pickle code export graph; do \
		.venv/bin/python tools/fuzz.py $$target -max_total_time=600 $(ARGS) || exit; done
	! find .fuzz/*/findings -type f | grep .

# The variables would hold NumPy's BLAS to older, slower kernels.
bench: .venv/ready-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PYTHONPATH=.venv/peers$${PYTHONPATH:+:$$PYTHONPATH} \
		.venv/bin/python -m benchmarks $(ARGS)

format: .venv/ready
	.venv/bin/ruff format .
	.venv/bin/ruff check --fix .
	.venv/bin/python tools/list_operators.py

clean:
	rm -rf .venv .venv-demo

# Silero's package is wanted for its model files alone; its dependencies would bring in torch.
.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(PIP) --editable .
	.venv-demo/bin/python $(PIP) --no-deps silero-vad
	touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) --editable ".[test]"
	.venv/bin/python $(PIP) --no-deps silero-vad
	touch $@

# timm needs torchvision, whose dependencies would replace torch. That and torchaudio import only
# with the help of tests/support/package_models.py, so transformers must not find them otherwise.
.venv/ready-slow: .venv/ready
	.venv/bin/python $(PIP) --editable ".[test,test-slow]"
	.venv/bin/python $(PIP) --no-deps --upgrade --target $(PACKAGE_SITE) \
		"timm==1.0.*" "torchvision==0.29.*" "torchaudio==2.11.*"
	touch $@

.venv/ready-fuzz: .venv/ready
	.venv/bin/python $(PIP) --editable ".[fuzz]"
	touch $@

# OpenVINO's dependencies would bring in its telemetry package.
.venv/ready-bench: .venv/ready
	.venv/bin/python $(PIP) --editable ".[bench]"
	.venv/bin/python $(PIP) --no-deps --upgrade --target .venv/peers openvino
	touch $@
