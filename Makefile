# make all [DATA=dir] [RECIPE=name] [OUT=dir] [SET="svm.c=0.01 detect.nms=0.4"]
#          [DATA2=dir] [CACHE=dir] [DEVICE=cpu] [WORKERS=n] [SCHEDULER=address] [SHARD=i/n]
#
# VOC and VOC2 are other names for DATA and DATA2.
# Every target is phony: the rcnn command alone decides what is fresh.

# h5py has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
STAGES := propose finetune extract train-svm train-bbox train detect evaluate report segment status check

# The values reach the shell through the environment, so no character in them is ever syntax.
VARIABLES := DATA DATA2 VOC VOC2 RECIPE OUT SET CACHE DEVICE WORKERS SCHEDULER SHARD
$(foreach name,$(VARIABLES),$(eval override export $(name) := $$(value $(name))))
OPTIONS = $${DATA:+--data "$$DATA"} $${VOC:+--voc "$$VOC"} \
	$${DATA2:+--data "$$DATA2"} $${VOC2:+--voc "$$VOC2"} \
	$${RECIPE:+--recipe "$$RECIPE"} $${OUT:+--out "$$OUT"} \
	$${CACHE:+--cache "$$CACHE"} $${DEVICE:+--device "$$DEVICE"} $${WORKERS:+--workers "$$WORKERS"} \
	$${SCHEDULER:+--scheduler "$$SCHEDULER"} $${SHARD:+--shard "$$SHARD"} \
	$${SET:+$$(printf -- '--set=%s ' $$SET)}

# Any other variable on the command line is a mistake, but for those that our libraries read.
PASSED_ON := PYTHON PYTHON% SHELL PATH TMPDIR RCNN_% CUDA_% HF_% NUMBA_% OMP_% PIP_% PYTEST_% PYTORCH_% TORCH_%
GIVEN := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))
ifneq ($(filter-out $(PASSED_ON),$(GIVEN)),)
$(error There is no variable $(filter-out $(PASSED_ON),$(GIVEN)). There are $(VARIABLES) and PYTHON, in capitals. \
	A setting goes in SET="KEY=VALUE", and an environment variable before the word make)
endif

.PHONY: all demo setup test lint docs bench bench-commands bench-full gpu-check $(STAGES)

# With no dataset and no run to continue, `all` runs the demo and a stage continues it.
all $(STAGES): $(INSTALLED)
	@set -f; exec $(BIN)/rcnn $@ --or-demo $(OPTIONS)

demo: $(INSTALLED)
	@set -f; exec $(BIN)/rcnn demo $(OPTIONS)

setup: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	@touch $@

# The test processes share the cores, so their idle threads must not spin.
test: $(INSTALLED)
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto

# Some of mypy's inferences follow the order of a set, so the seed keeps its verdict the same.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONHASHSEED=1 $(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/python -m docs.settings_page

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed --voc "$${VOC:?name a dataset with VOC=dir}"

bench-commands: $(INSTALLED)
	$(BIN)/python -m benchmarks.commands --voc "$${VOC:?name a dataset with VOC=dir}"

bench-full: $(INSTALLED)
	$(BIN)/python -m benchmarks.full --voc "$${VOC:?name a dataset with VOC=dir}"

gpu-check: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu_check --device "$${DEVICE:-auto}"
