PYTHON ?= python3
VENV := .venv
READY := $(VENV)/.installed
DRLALLOC := $(VENV)/bin/drlalloc
NEWEST := .newest
REPRODUCE := $(DRLALLOC) reproduce $(if $(filter-out 0,$(QUICK)),--quick)
FAST_TESTS := tests/traces tests/report tests/resolver tests/*/test_claims.py tests/*/test_files.py \
	$(addprefix tests/frame/test_,folders.py layers.py statistics.py) tests/placement/test_simulator.py
# Each simulator against its model in plain Python, and the fused loop against the unfused one.
REFERENCE_TESTS := $(addprefix tests/,placement/test_simulator.py placement/test_clusters.py \
	placement/test_batch_queues.py placement/test_rescoring.py kubernetes/test_scores.py batch/test_assignment.py batch/test_deeprm.py \
	batch/test_tvw.py deadline/test_simulator.py edge/test_scheduling.py energy/test_policies.py \
	frame/test_fusion.py frame/test_cores.py placement/test_batched.py)

.PHONY: install reproduce reproduce-all test test-fast install-newest test-newest test-kubernetes lint bench bench-more bench-gpu bench-planning publish

install: $(READY)

# The pins were tested on Python 3.11. Other versions take the newest releases that fit them.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(VENV)/bin/python -m compileall -q drlalloc
	touch $@

reproduce: $(READY)
	$(REPRODUCE) placement

reproduce-all: $(READY)
	$(REPRODUCE) placement energy deadline edge batch

test: $(READY)
	$(VENV)/bin/pytest --numprocesses auto --dist worksteal

test-fast: $(READY)
	$(VENV)/bin/pytest --quiet --numprocesses auto --dist worksteal $(FAST_TESTS)

install-newest:
	.ci/install-newest $(NEWEST)

# The wheel alone, from an empty folder, with no data and nothing compiled before.
# The fixtures of tests/kubernetes need an extra, and none of these tests uses them.
test-newest: install-newest
	rm -rf $(NEWEST)/empty $(NEWEST)/cache
	mkdir $(NEWEST)/empty
	cd $(NEWEST)/empty && unset PYTHONPATH DRLALLOC_TRACES && export XDG_CACHE_HOME="$$PWD/../cache" \
		&& ../env/bin/drlalloc reproduce placement --quick \
		&& cp -r "$(CURDIR)/tests" "$(CURDIR)/docs" . && rm tests/kubernetes/conftest.py \
		&& XLA_FLAGS= ../env/bin/python -m pytest --quiet --numprocesses auto --dist worksteal $(REFERENCE_TESTS)

# Needs etcd, kube-apiserver and kube-scheduler on the PATH; see docs/kubernetes.md.
test-kubernetes: $(READY)
	$(VENV)/bin/pytest --quiet tests/kubernetes/real_scheduler.py tests/kubernetes/real_cluster.py

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(READY)
	$(VENV)/bin/python -m benchmarks

# If the newest JAX cannot be installed, only its comparison is skipped.
bench-more: $(READY)
	-.ci/install-newest $(NEWEST)
	$(VENV)/bin/python -m benchmarks environments queues reader validation scaling commands versions

# The GPU beside the same machine's CPU. It needs JAX for that GPU; see docs/performance.md.
bench-gpu: $(READY)
	$(VENV)/bin/python -m benchmarks gpu

# Plans from synthetic samples, judged on fresh ones; see docs/planning.md.
bench-planning: $(READY)
	$(VENV)/bin/python -m benchmarks planning

# Copy the small files of out/NAME to results/NAME, as in `make publish NAME=placement`.
publish:
	test -n "$(NAME)" -a -f out/$(NAME)/report.html
	rm -rf results/$(NAME)
	mkdir results/$(NAME)
	cp -r $(addprefix out/$(NAME)/,report.html summary.csv manifest.json tables) results/$(NAME)
	for file in fleet.csv scheduler.yaml; do if [ -f out/$(NAME)/$$file ]; then cp out/$(NAME)/$$file results/$(NAME); fi; done
	if [ -d out/$(NAME)/figures ]; then mkdir results/$(NAME)/figures && cp out/$(NAME)/figures/*.png results/$(NAME)/figures; fi
