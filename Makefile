PYTHON ?= python3
SUITE ?= quick
RELEASES ?= 2.11.0 2.12.1 2.13.0 2.14.1 2.15.0 2.16.0
BIN := .venv/bin
INSTALLED := .venv/installed
# Idle OpenMP threads must sleep, or they take the cores from the other test processes.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: help bench bench-launch bench-noise bench-convergence bench-hessian bench-releases study gpu-counts gpu-pack compare dashboard test test-slow test-peers differential peers known-code docs lint

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-17s %s\n", $$1, $$2}'

bench: $(INSTALLED) ## run SUITE=quick (`forcebench list` has the others) into asv's history, and write the report
	@$(BIN)/python -m forcebench.cli.bench suite=$(SUITE) out=results/local/$(SUITE) $(ARGS)

bench-launch: $(INSTALLED) ## time the packages' own trainers with and without `forcebench launch`; it resumes
	$(BIN)/python peers/build.py mace torchmd deepmd pretrained nequip
	$(BIN)/forcebench run suite=launch out=results/local/launch $(subst --out ,out=,$(ARGS))

bench-noise: $(INSTALLED) ## have `asv continuous` judge unchanged code, and a planted slowdown; it resumes
	$(BIN)/python -m devtools.false_alarms results/local/noise

bench-convergence: $(INSTALLED) ## train a MACE under eager and tabulated, three seeds each; it resumes
	$(BIN)/forcebench run suite=convergence out=results/local/convergence $(ARGS)

bench-hessian: $(INSTALLED) ## time a whole Hessian beside mace-torch's own `get_hessian`; it resumes
	$(BIN)/python peers/build.py mace
	$(BIN)/forcebench run suite=hessian out=results/local/hessian $(ARGS)

bench-releases: $(INSTALLED) ## run the pitfalls and each family's training under torch's RELEASES; it resumes
	$(BIN)/python -m peers.releases results/local/releases $(RELEASES)

study: export FORCEBENCH_STRUCTURES ?= results/local/structures
study: $(INSTALLED) ## fetch the data, train the weights and measure the models, the trainers and the noise; it resumes
	$(BIN)/python peers/build.py mace torchmd deepmd
	$(BIN)/forcebench fetch "$$FORCEBENCH_STRUCTURES"
	$(BIN)/python -m devtools.trained_models results/local/models
	$(BIN)/forcebench run suite=study out=results/local/study $(ARGS); status=$$?; \
	    [ $$status -gt 1 ] || $(BIN)/forcebench report results/local/study && exit $$status
ifndef ARGS
	$(MAKE) bench-launch
	$(BIN)/forcebench run -m suite=study task=train strategy=tabulated machine=a,b,c,d out=results/local/noise/twins
	$(MAKE) bench-noise
	$(BIN)/asv run --skip-existing-commits 'HEAD^!'
endif

gpu-counts: $(INSTALLED) ## count what a training step would ask of a GPU, without one; it resumes
	$(BIN)/python -m devtools.gpu_counts results/gpu-counts $(ARGS)

gpu-pack: ## put this commit and every wheel of the GPU suites into dist/gpu, for an offline machine
	$(PYTHON) peers/pack.py dist/gpu $(ARGS)

compare: $(INSTALLED) ## fail if HEAD is slower, larger or less right than the commit BASE=...
	@[ -n "$(BASE)" ] || { echo "name the commit to compare with: make compare BASE=main" >&2; exit 2; }
	$(BIN)/asv continuous $(ARGS) "$(BASE)" HEAD

dashboard: $(INSTALLED) ## build results/site from the published records, without running a benchmark
	@$(BIN)/forcebench report results

test: $(INSTALLED) ## run the tests
	$(PYTEST) $(ARGS)

test-slow: $(INSTALLED) ## run the tests that compile many graphs
	$(PYTEST) -m slow $(ARGS)

test-peers: $(INSTALLED) ## compare with the upstream packages, after `make peers`
	$(BIN)/python -m pytest -m peers $(ARGS)

differential: $(INSTALLED) ## compare accelerated with plain models on the seeds ARGS=0:500; it resumes
	$(BIN)/python tests/differential/run.py $(or $(ARGS),0:500)

peers: $(INSTALLED) ## build the upstream packages' environments in .peers
	$(BIN)/python peers/build.py $(ARGS)

known-code: $(INSTALLED) ## record the code of the upstream classes that `accelerate` may replace
	$(BIN)/python peers/known_code.py $(ARGS)

docs: $(INSTALLED) ## fill the docs' tables and figures from the records in results/
	$(BIN)/python -m forcebench.analysis.pages .

lint: $(INSTALLED) ## check style, formatting, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@# The linter reads one folder, so it gets the package as a wheel lays it out.
	@rm -rf .venv/layers && mkdir .venv/layers && cp -R src/forcebench .venv/layers
	@cp -R analysis models .venv/layers/forcebench
	PYTHONPATH=.venv/layers $(BIN)/lint-imports --no-cache --no-logo

# pip's own script is the last thing that venv writes, so a half-made environment is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	    echo "forcebench needs Python 3.11 or later, and '$(PYTHON)' is missing or older." \
	        "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.11" >&2; exit 2; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
	    echo "'$(PYTHON)' cannot make virtual environments." \
	        "On Debian and Ubuntu: apt install python3-venv" >&2; exit 2; }
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench,dev,hdf5,onnx,slurm]'
	@touch $@
