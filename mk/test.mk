# Tests, sanitizers, fuzzers and lint.
.PHONY: check check-sanitized check-spills check-compilers check-written coverage fuzz lint format test-deps

TEST_OBJECTS := $(call objects,$(filter-out $(if $(filter aarch64,$(ARCH)),tests/stand_ins.c),$(wildcard tests/*.c)) \
	tests/fuzz/targets.c)
CHECK_LIBS = $(shell pkg-config --libs check)
$(TEST_OBJECTS): COMPILE += -Itests
$(BUILD)/tests/stand_ins.o: COMPILE += -Wno-psabi
$(TEST_OBJECTS): | test-deps

test-deps:
	@scripts/install_deps.sh test

$(BUILD)/check: $(TEST_OBJECTS) $(LIBRARY_OBJECTS)
	@echo "LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) $(RUNPATH) $(CHECK_LIBS) -o $@

$(BUILD)/classify $(BUILD)/generate: $(BUILD)/%: examples/%.c $(SHARED)
	@$(CC) -std=c11 $(WARNINGS) $(CFLAGS) -Iinclude $^ -Wl,-rpath,'$$ORIGIN' -Wl,--allow-shlib-undefined -o $@

# An example as it was released, built on the header of that release.
$(BUILD)/released: tests/released/classify.c $(SHARED)
	@$(CC) -std=c11 $(CFLAGS) -Itests/released $^ -Wl,-rpath,'$$ORIGIN' -Wl,--allow-shlib-undefined -o $@

# The kernels run again without native bf16, and without AVX, whatever this CPU has.
LOWER_ISAS_x86_64 := AVX2 SSE41
LOWER_ISAS_aarch64 := ADVANCED_SIMD
check: $(TOOL) $(BUILD)/check $(BUILD)/classify $(BUILD)/generate $(BUILD)/released
	$(BUILD)/released models/digits.xml | grep 'the digit is 1'
	$(BUILD)/classify models/digits.xml | grep 'the digit is 1'
	$(BUILD)/generate tests/summing_decoder.xml 3 1 2 | grep -x '3 6 12'
	BF16REWRITE=$(TOOL) $(BUILD)/check
	CK_RUN_SUITE=savings ONEDNN_MAX_CPU_ISA=$(firstword $(LOWER_ISAS_$(ARCH))) $(BUILD)/check
	for isa in $(LOWER_ISAS_$(ARCH)); do for suite in kernels tiles products meaning differential; do \
		CK_RUN_SUITE=$$suite ONEDNN_MAX_CPU_ISA=$$isa $(BUILD)/check || exit; done; done

SANITIZE := -O1 -g -DSANITIZED -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
check-sanitized: | test-deps
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE)' $(addprefix $(BUILD)/sanitized/,bf16rewrite check)
	BF16REWRITE=$(BUILD)/sanitized/bf16rewrite ASAN_OPTIONS=allocator_may_return_null=1 $(BUILD)/sanitized/check
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE)' LDFLAGS='$(SANITIZE)' local-wheel
	PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" ASAN_OPTIONS=detect_leaks=0 \
		tests/python/run.sh $(BUILD)/sanitized/wheel/*.whl test_fp16.py test_microsoft_ops.py test_provider.py test_provider_claims.py

COVERED := $(BUILD)/coverage
COVER := --no-print-directory BUILD=$(COVERED) CFLAGS='-O1 --coverage' LDFLAGS=--coverage
coverage: | test-deps
	@scripts/install_deps.sh coverage
	@$(MAKE) $(COVER) $(COVERED)/bf16rewrite $(COVERED)/check
	@$(MAKE) $(COVER) local-wheel
	find $(COVERED) -name '*.gcda' -delete
	BF16REWRITE=$(COVERED)/bf16rewrite $(COVERED)/check
	tests/python/run.sh $(COVERED)/wheel/*.whl
	.deps/coverage/bin/gcovr -j 2 --filter src/ --merge-lines --merge-mode-functions=merge-use-line-min --gcov-ignore-parse-errors=all \
		--json-summary $(COVERED)/summary.json $(COVERED)
	python3 scripts/check_coverage.py $(COVERED)/summary.json

# The AVX512-BF16 tiles seldom run where they are built, so both compilers' code for them is read instead.
check-spills: $(BUILD)/vector/tiles_avx512bf16.o
	@scripts/install_deps.sh sanitize
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/clang CC=clang $(BUILD)/clang/vector/tiles_avx512bf16.o
	python3 scripts/check_spills.py $< $(BUILD)/clang/vector/tiles_avx512bf16.o

# gcc 11 is Ubuntu 22.04's.
check-compilers: provider-deps
	@scripts/install_deps.sh compilers
	@$(MAKE) --no-print-directory WERROR=1 BUILD=$(BUILD)/gcc-11 CC=gcc-11 CFLAGS=-O2 all
	@$(MAKE) --no-print-directory WERROR=1 BUILD=$(BUILD)/clang CC=clang all provider

check-written: $(TOOL)
	@scripts/install_deps.sh judges
	.deps/judges/bin/python scripts/check_written.py $(TOOL)

FUZZ_TARGETS ?= onnx xml policy npy npz rewrite run
FUZZ_SECONDS ?= 600
$(BUILD)/fuzzer: $(call objects,tests/fuzz/main.c tests/fuzz/targets.c) $(LIBRARY_OBJECTS)
	@$(CC) $(CFLAGS) -fsanitize=fuzzer $^ $(LIBS) $(RUNPATH) -o $@

fuzz: | test-deps
	@scripts/install_deps.sh sanitize
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/fuzz CC=clang CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' $(BUILD)/fuzz/fuzzer
	tests/fuzz/run.sh $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

C_FILES := $(wildcard include/*.h examples/*.c src/*/*.[ch] src/*/*/*.[ch] tests/*.[ch] tests/*/*.[ch])
TIDY_STAMPS := $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter-out $(OTHER_ISAS),$(filter %.c,$(C_FILES))))
.PHONY: lint-deps
lint-deps: provider-deps
	@scripts/install_deps.sh lint

# The measure of complexity counts each branch inside a macro, and assertions and unrolled loops are made of those.
$(BUILD)/tidy/tests/% $(BUILD)/tidy/src/kernels/vector/%: TIDY_FLAGS := --checks=-readability-function-cognitive-complexity
# A configuration that clang-tidy finds by itself is passed over if it does not parse.
$(BUILD)/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy | lint-deps $(BUILD)/generated/onnx.pb-c.h
	@mkdir -p $(@D)
	@clang-tidy --quiet --config-file=.clang-tidy $(TIDY_FLAGS) $< -- $(COMPILE) -Itests > $@ 2>&1 || { cat $@; false; }

lint: $(TIDY_STAMPS) $(LIBRARY_OBJECTS) $(CLI_OBJECTS) $(PROVIDER_OBJECTS) | lint-deps
	@clang-format --dry-run --Werror $(C_FILES)
	@python3 scripts/check_layers.py $(BUILD) $(filter $(BUILD)/src/%.o,$^)
	.deps/lint/bin/ruff check -q .
	.deps/lint/bin/ruff format -q --check .
	.deps/lint/bin/mypy scripts bench python examples

format: | lint-deps
	@clang-format -i $(C_FILES)
	.deps/lint/bin/ruff format -q .
