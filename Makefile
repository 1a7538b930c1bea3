# bf16rewrite. `make demo` and `make check` install what is missing first; INSTALL_DEPS=0 turns that off.

VERSION := 0.1.0
ABI := 0
BUILD ?= build
PREFIX ?= /usr/local
INSTALL_DEPS ?= 1
export INSTALL_DEPS ONEDNN_PREFIX
MAKEFLAGS += --no-builtin-rules -j$(shell nproc)
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all demo check clean

all:

ifneq ($(filter-out clean dist uninstall,$(or $(MAKECMDGOALS),all)),)
include $(BUILD)/deps.mk
endif

$(BUILD)/deps.mk: scripts/install_deps.sh
	@mkdir -p $(@D)
	@$< build > $@

PACKAGES := libxml-2.0 libxxhash libprotobuf-c libzip jansson
PACKAGE_CFLAGS ?= $(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)
PACKAGE_LIBS ?= $(shell pkg-config --libs $(PACKAGES))
PROTOC ?= protoc-c
PRIVATE_ONEDNN := $(filter-out /usr,$(ONEDNN_PREFIX))
CFLAGS ?= -O2 -g
# CI sets WERROR=1. A user's build must not stop at a warning that only another compiler gives.
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 $(if $(WERROR),-Werror) \
	-Wno-missing-field-initializers $(if $(findstring clang,$(CC)),-Wno-pass-failed)
COMPILE = -std=c11 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' $(WARNINGS) -fopenmp -fPIC -fvisibility=hidden \
	-fno-math-errno -Isrc -Iinclude -isystem $(BUILD)/generated $(PRIVATE_ONEDNN:%=-isystem %/include) \
	$(patsubst -I%,-isystem %,$(PACKAGE_CFLAGS))
COMPILE := $(COMPILE)
LIBS = $(PRIVATE_ONEDNN:%=-L%/lib -Wl,-rpath-link,$(ONEDNN_PREFIX)/lib) -ldnnl $(PACKAGE_LIBS) -fopenmp -lm
RUNPATH = $(PRIVATE_ONEDNN:%=-Wl,-rpath,%/lib)

# The vector routines are each one source, compiled once for each instruction set.
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
VECTOR_FLAGS_sse2 :=
VECTOR_FLAGS_avx2 := -mavx2 -mfma -mf16c -mprfchw
VECTOR_FLAGS_avx512 := -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma -mprfchw
VECTOR_FLAGS_avx512bf16 := $(VECTOR_FLAGS_avx512) -mavx512bf16
# Each of these passes of GCC's reorders a tile's loop until its sums no longer fit the registers, or its loads bunch up.
VECTOR_FLAGS_neon := $(if $(findstring clang,$(CC)),,-fno-schedule-insns -fno-schedule-insns2 -fno-tree-ter)
VECTOR_FLAGS_neonbf16 := $(VECTOR_FLAGS_neon) -march=armv8.2-a+bf16
VECTORS_x86_64 := $(addprefix routines_,sse2 avx2 avx512) $(addprefix tiles_,sse2 avx2 avx512 avx512bf16)
VECTORS_aarch64 := routines_neon tiles_neon tiles_neonbf16
VECTOR_OBJECTS := $(patsubst %,$(BUILD)/vector/%.o,$(VECTORS_$(ARCH)))
OTHER_ISAS := $(filter-out %_$(ARCH).c,$(wildcard src/kernels/isa_*.c))

objects = $(patsubst %.c,$(BUILD)/%.o,$(sort $(1)))
CLI_OBJECTS := $(call objects,$(wildcard src/cli/*.c))
LIBRARY_SOURCES := $(filter-out src/cli/% src/provider/% src/kernels/vector/% $(OTHER_ISAS), \
	$(wildcard src/*/*.c src/*/*/*.c))
LIBRARY_OBJECTS := $(call objects,$(LIBRARY_SOURCES)) $(VECTOR_OBJECTS) $(BUILD)/generated/onnx.pb-c.o
TOOL := $(BUILD)/bf16rewrite

all: $(TOOL)

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: src/formats/%.proto
	@mkdir -p $(@D)
	$(PROTOC) --proto_path=$(<D) --c_out=$(@D) $<

$(BUILD)/generated/onnx.pb-c.o: $(BUILD)/generated/onnx.pb-c.c
	@$(CC) $(COMPILE) $(CFLAGS) -w -c $< -o $@

$(BUILD)/%.o: %.c | $(BUILD)/generated/onnx.pb-c.h
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(COMPILE) $(CFLAGS) -MD -MP -c $< -o $@

$(BUILD)/src/accuracy/compare_report.o: src/accuracy/compare_report.html

.SECONDEXPANSION:
$(VECTOR_OBJECTS): $(BUILD)/vector/%.o: src/kernels/vector/$$(word 1,$$(subst _, ,$$*)).c
	@mkdir -p $(@D)
	@echo "CC $< ($*)"
	@$(CC) $(COMPILE) $(CFLAGS) $(VECTOR_FLAGS_$(word 2,$(subst _, ,$*))) -ffp-contract=fast -DTABLE=$* -MD -MP -c $< -o $@

# The archive shows only the public names, so the tool can use no others.
$(TOOL): $(CLI_OBJECTS) $(BUILD)/libbf16rewrite.a
	@echo "LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) $(RUNPATH) -o $@

demo: $(TOOL)
	$(TOOL) models/digits.xml --inputs models/digits-test.npz

clean:
	rm -rf $(BUILD)

include mk/install.mk mk/python.mk mk/test.mk mk/bench.mk mk/arm.mk
-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d $(BUILD)/*/*/*/*.d)
