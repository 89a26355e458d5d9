PYTHON ?= python3
# The torch that the tests and figures were made with. Any that pyproject.toml allows should do.
TORCH ?= torch==2.13.0

.PHONY: demo docs test test-fast test-vllm test-vllm-arguments lint

demo: .venv/.local
	.venv/bin/python -m pipeline.sweep first_findings

# The reference and the study file's JSON Schema, from the code.
docs: .venv/.dev
	.venv/bin/python -m docgen

# Many tests mostly wait, so more run at once than a small machine has cores.
test: .venv/.dev
	.venv/bin/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

# No Ray, model or browser.
test-fast: .venv/.dev
	.venv/bin/pytest --numprocesses 2 -m 'not slow and not vllm'

test-vllm: .venv-vllm/.ready
	.venv-vllm/bin/pytest -m vllm tests/sampling/local/test_vllm.py

# The newest vLLM that users can install, ahead of the CPU build on the path.
test-vllm-arguments: .venv-vllm/.ready .venv-vllm-newest/.ready
	PYTHONPATH=$(CURDIR)/.venv-vllm-newest .venv-vllm/bin/pytest -m vllm tests/backends/local/test_vllm_arguments.py

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

.venv/.local: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mindread needs Python 3.11 or later: make PYTHON=/path/to/it")'
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet '$(TORCH)' --editable '.[local]'
	touch $@

.venv/.dev: .venv/.local
	.venv/bin/pip install --quiet --editable '.[local,inspect,train,dev]'
	touch $@

.venv-vllm/.ready: pyproject.toml tests/support/make_vllm_env.sh
	sh tests/support/make_vllm_env.sh $(PYTHON) .venv-vllm
	touch $@

# Only the wheel itself: its dependencies are gigabytes of CUDA, which validation does not use.
.venv-vllm-newest/.ready: pyproject.toml | .venv-vllm/.ready
	rm -rf $(@D)
	.venv-vllm/bin/pip install --quiet --no-deps --only-binary :all: --target $(@D) \
		"$$(sed -n 's/^vllm = \["\(.*\)"\]$$/\1/p' pyproject.toml)"
	touch $@
