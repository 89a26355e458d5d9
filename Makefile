PYTHON ?= python3
# The torch that the tests and figures were made with. Any that pyproject.toml allows should do.
TORCH ?= torch==2.13.0

.PHONY: demo test test-vllm lint

demo: .venv/.local
	.venv/bin/python -m pipeline.sweep first_findings

# Many tests mostly wait, so more run at once than a small machine has cores.
test: .venv/.dev
	.venv/bin/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

test-vllm: .venv-vllm/.ready
	.venv-vllm/bin/pytest -m vllm tests/test_vllm.py

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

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
