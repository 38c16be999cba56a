# make all [VOC=dir] [RECIPE=name] [OUT=dir] [SET="svm.c=0.01 detect.nms=0.4"]
#          [VOC2=dir] [CACHE=dir] [DEVICE=cpu] [WORKERS=n] [SCHEDULER=address] [SHARD=i/n]
#
# Every target is phony: the rcnn command alone decides what is fresh.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
STAGES := propose finetune extract train-svm train-bbox train detect evaluate report segment status check

# The values reach the shell through the environment, so no character in them is ever syntax.
VARIABLES := VOC VOC2 RECIPE OUT SET CACHE DEVICE WORKERS SCHEDULER SHARD
$(foreach name,$(VARIABLES),$(eval override export $(name) := $$(value $(name))))
OPTIONS = $${VOC:+--voc "$$VOC"} $${VOC2:+--voc "$$VOC2"} \
	$${RECIPE:+--recipe "$$RECIPE"} $${OUT:+--out "$$OUT"} \
	$${CACHE:+--cache "$$CACHE"} $${DEVICE:+--device "$$DEVICE"} $${WORKERS:+--workers "$$WORKERS"} \
	$${SCHEDULER:+--scheduler "$$SCHEDULER"} $${SHARD:+--shard "$$SHARD"} \
	$${SET:+$$(printf -- '--set=%s ' $$SET)}
HAS_RUN = [ -n "$$VOC" ] || [ -f "$${OUT:-data/run}/config.toml" ]

.PHONY: all demo setup test lint docs bench bench-commands bench-full $(STAGES)

all: $(INSTALLED)
	@set -f; if $(HAS_RUN); then job=all; else job=demo; fi; exec $(BIN)/rcnn $$job $(OPTIONS)

demo: $(INSTALLED)
	@set -f; exec $(BIN)/rcnn demo $(OPTIONS)

# With no other run to continue, a stage continues the demo's.
$(STAGES): $(INSTALLED)
	@set -f; $(HAS_RUN) || [ ! -f data/demo/config.toml ] || OUT=$${OUT:-data/demo}; \
		exec $(BIN)/rcnn $@ $(OPTIONS)

setup: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	@touch $@

# The test processes share the cores, so their idle threads must not spin.
test: $(INSTALLED)
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/python -m docs.settings_page

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed --voc "$${VOC:?name a dataset with VOC=dir}"

bench-commands: $(INSTALLED)
	$(BIN)/python -m benchmarks.commands --voc "$${VOC:?name a dataset with VOC=dir}"

bench-full: $(INSTALLED)
	$(BIN)/python -m benchmarks.full --voc "$${VOC:?name a dataset with VOC=dir}"
