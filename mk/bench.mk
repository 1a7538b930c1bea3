# What needs the Python ML stack, which goes into an ignored environment.
.PHONY: bench accuracy peers-package check-upgrades digits

PEERS := .deps/venv
$(PEERS)/ready: bench/requirements.txt
	@scripts/install_deps.sh peers
	@touch $@

peers-package: $(TOOL) $(PEERS)/ready
	MAKEFLAGS= $(PEERS)/bin/pip install -q .

bench: peers-package
bench accuracy: %: $(TOOL) $(PEERS)/ready
	PYTHONPATH=scripts $(PEERS)/bin/python bench/$(if $(filter bench,$@),speed,accuracy).py $(TOOL) $(ARGS)

check-upgrades: $(TOOL) $(PEERS)/ready | test-deps
	$(PEERS)/bin/python bench/upgrades.py $(TOOL)

# Trains the digits model again, in bf16, from seeded random weights.
digits: $(TOOL)
	$(TOOL) train models/digits.xml --amp --reinitialize --seed 1 --epochs 12 --learning-rate 0.002 \
		--inputs models/digits-train.npz --labels labels --validation models/digits-test.npz -o $(BUILD)/digits.xml
	cp $(BUILD)/digits.xml $(BUILD)/digits.bin models/
