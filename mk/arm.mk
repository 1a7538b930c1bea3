# aarch64 from an x86 machine: a cross build, run by qemu as a CPU without bf16 instructions and as one with them.
.PHONY: arm check-arm check-arm-quick check-arm-loops check-arm-models lint-arm arm-deps

ARM := $(BUILD)/arm
SYSROOT := $(CURDIR)/.deps/arm
ARM_LIBRARIES := $(SYSROOT)/usr/lib/aarch64-linux-gnu
QEMU_CPU_neon := neoverse-n1
QEMU_CPU_bf16 := max,sve=off
ARM_RUNS := check-arm-neon check-arm-bf16
# Empty for all.
ARM_SUITES ?=
qemu = qemu-aarch64 -L $(SYSROOT) -cpu $(QEMU_CPU_$(1))

arm-deps:
	@scripts/install_deps.sh arm

arm: arm-deps test-deps provider-deps
	@$(MAKE) --no-print-directory BUILD=$(ARM) CC='aarch64-linux-gnu-gcc --sysroot=$(SYSROOT)' ONEDNN_PREFIX=$(SYSROOT)/usr \
		LDFLAGS='-B$(ARM_LIBRARIES) -L$(ARM_LIBRARIES) -Wl,-rpath-link,$(ARM_LIBRARIES)' \
		PACKAGE_CFLAGS='$(addprefix -I$(SYSROOT)/usr/include/,aarch64-linux-gnu libxml2)' \
		PACKAGE_LIBS='-lxml2 -lxxhash -lprotobuf-c -lzip -ljansson' \
		CHECK_LIBS='-lcheck_pic -lsubunit -lm' CFLAGS=-O2 all provider $(ARM)/check

# The tests start the tool through a shell.
$(ARM)/on-%: arm
	@printf '#!/bin/sh\nexec $(call qemu,$*) $(abspath $(ARM))/bf16rewrite "$$@"\n' > $@ && chmod +x $@

check-arm: check-arm-loops $(ARM_RUNS)
.PHONY: $(ARM_RUNS)
$(ARM_RUNS): check-arm-%: $(ARM)/on-%
	$< info | grep -x 'cpu *$(if $(filter bf16,$*),NEON-BF16,NEON),.*'
	export BF16REWRITE=$< OMP_WAIT_POLICY=passive CK_TIMEOUT_MULTIPLIER=20; \
		$(if $(ARM_SUITES),for suite in $(ARM_SUITES); do CK_RUN_SUITE=$$suite $(call qemu,$*) $(ARM)/check || exit; done, \
		$(call qemu,$*) $(ARM)/check)

# These can share a process, which spares qemu translating the same code for each test.
check-arm-quick:
	@CK_FORK=no $(MAKE) --no-print-directory check-arm ARM_SUITES='kernels tiles meaning fusion'

check-arm-loops: arm
	python3 scripts/check_arm_loops.py $(ARM)/vector/tiles_neonbf16.o

check-arm-models: $(TOOL) $(PEERS)/ready $(ARM)/on-neon $(ARM)/on-bf16
	PYTHONPATH=scripts $(PEERS)/bin/python bench/elsewhere.py $(TOOL) $(ARM)/on-neon $(ARM)/on-bf16

lint-arm: arm-deps lint-deps
	clang-tidy --quiet --config-file=.clang-tidy --checks=-readability-function-cognitive-complexity \
		src/kernels/isa_aarch64.c src/kernels/vector/tiles.c -- --target=aarch64-linux-gnu --sysroot=$(SYSROOT) \
		-march=armv8.2-a+bf16 $(COMPILE)
