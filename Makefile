# Python 3.14 where there is one, since Ray needs it; else the default. That is asked for outside the checkout, where
# .python-version doesn't make a version manager insist on 3.14.
WHERE := -c 'import sys; print(sys.executable)'
PYTHON ?= "$(shell python3.14 $(WHERE) 2>/dev/null || (cd / && python3 $(WHERE)))"
VENV ?= .venv
BIN := $(VENV)/bin
CONDA ?= micromamba
LLAMA_SERVER ?= $(VENV)/llama.cpp/bin/llama-server
VLLM_VENV := $(VENV)-vllm
BENCH_VENV := $(VENV)-bench
BENCH := $(BENCH_VENV)/bin/python benchmarks
LARGE := HuggingFaceTB/SmolLM2-1.7B-Instruct
DATA ?= gsm8k
OUTPUTS ?= $(DATA)
EXPRESSIONS ?= math500
ROUNDS ?= 3
RACE = $(BENCH)/readouts.py --data $(DATA) --peers f16 bf16 --repeats $(ROUNDS) --keep $(BENCH_VENV)

.PHONY: audit test test-server test-vllm test-architectures calibrate bench bench-gpu

audit: $(VENV)/.installed
	$(BIN)/readout audit $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

test-server: $(VENV)/.installed-dev $(LLAMA_SERVER)
	LLAMA_SERVER=$(abspath $(LLAMA_SERVER)) $(BIN)/pytest -s tests/backends/test_llama_server.py

$(VENV)/llama.cpp/bin/llama-server:
	$(CONDA) create --yes --quiet --prefix $(abspath $(VENV))/llama.cpp --channel conda-forge llama.cpp

test-vllm: $(VENV)/.installed-dev $(VLLM_VENV)/.installed
	VLLM_PYTHON=$(abspath $(VLLM_VENV))/bin/python $(BIN)/pytest tests/backends/test_vllm_contract.py

# vLLM pins an older torch, so it has its own environment.
$(VLLM_VENV)/.installed:
	$(PYTHON) -m venv $(VLLM_VENV)
	$(VLLM_VENV)/bin/python -m pip install --quiet --no-compile vllm
	touch $@

test-architectures: $(VENV)/.installed-dev
	ALL_ARCHITECTURES=1 $(BIN)/pytest -s tests/engine/test_architectures.py

calibrate: $(VENV)/.installed-dev
	FULL_CALIBRATION=1 $(BIN)/pytest -s tests/stats tests/experiments/*/test_calibration.py \
		tests/experiments/audit/test_step_scores.py

bench: $(BENCH_VENV)/.installed
	$(if $(THINKING),,$(error Give THINKING=FILE, a log of a reasoning model with traces of 1,000 to 2,000 tokens))
	$(RACE) -n 8 --peers f16 bf16 transformers
	$(RACE) -n 8 --work replicate
	$(RACE) -n 8 --work own
	$(RACE) -n 1 --work thinking --data $(THINKING)
	$(RACE) -n 2 --work resample
	$(RACE) -n 8 $(LARGE)
	$(RACE) -n 8 --work replicate $(LARGE)
	$(RACE) -n 8 --work own $(LARGE)
	$(RACE) -n 1 --work thinking --data $(THINKING) $(LARGE)
	$(BENCH)/long_trace.py
	$(BENCH)/profile_engine.py --data $(DATA) -n 6
	$(BENCH)/heads.py --data $(DATA) -n 2
	$(BENCH)/ablation.py --data $(DATA)
	$(BENCH)/scan.py --data $(OUTPUTS)
	$(BENCH)/scan.py --data $(EXPRESSIONS) -n 500 10000
	$(BENCH)/fusion.py
	$(BENCH)/host_overhead.py
	$(BENCH)/server_client.py
	$(BENCH)/large_run.py --data $(DATA)
	$(BENCH)/features.py --data $(DATA)

bench-gpu: $(VENV)/.installed-dev
	$(BIN)/pytest
	$(BIN)/python benchmarks/gpu.py --data $(DATA)

# llama.cpp is compiled for this CPU, since a generic build would be an unfair peer.
$(BENCH_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(BENCH_VENV)
	CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" $(BENCH_VENV)/bin/python -m pip install --quiet \
		--no-binary llama-cpp-python -c constraints.txt -e '.[bench]'
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt
	VENV=$(VENV) $(PYTHON) start.py --version
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
