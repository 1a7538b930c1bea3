# The provider for ONNX Runtime, and the Python package.
.PHONY: provider provider-deps install-provider package-files local-wheel wheel check-python

ONNXRUNTIME_INCLUDE ?= .deps/onnxruntime/include/onnxruntime/core/session
export ONNXRUNTIME_INCLUDE
PROVIDER := $(BUILD)/libbf16rewrite_provider.so
PROVIDER_OBJECTS := $(call objects,$(wildcard src/provider/*.c))
PROVIDER_PARTS := $(PROVIDER_OBJECTS) $(BUILD)/generated/onnx.pb-c.o
PROVIDER_LIBS = $(shell pkg-config --libs libprotobuf-c jansson) -Wl,--allow-shlib-undefined -Wl,-rpath,'$$ORIGIN'

$(PROVIDER_OBJECTS) $(BUILD)/tidy/src/provider/%.ok: COMPILE += -isystem $(ONNXRUNTIME_INCLUDE)
$(BUILD)/tidy/examples/ort_host.ok: COMPILE += -isystem $(ONNXRUNTIME_INCLUDE)
$(PROVIDER_OBJECTS): | provider-deps

provider-deps:
	@scripts/install_deps.sh provider

provider: $(PROVIDER)
$(PROVIDER): $(PROVIDER_PARTS) $(SHARED)
	@echo "LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -shared $^ $(PROVIDER_LIBS) -o $@

install-provider: $(PROVIDER)
	install $< "$(ROOT)/lib"
	$(if $(FETCHED),scripts/install_deps.sh wheel && .deps/wheel/bin/python scripts/fit_onednn.py "$(ROOT)/lib/bf16rewrite/libdnnl.so.3")

# What the package carries. It is linked anew, to find its libraries beside itself.
NATIVE := $(BUILD)/native
ONEDNN_LICENCES := $(wildcard $(addprefix $(PRIVATE_ONEDNN)/share/doc/dnnl/,LICENSE THIRD-PARTY-PROGRAMS))
package-files: $(LIBRARY_OBJECTS) $(CLI_OBJECTS) $(PROVIDER_PARTS)
	@rm -rf $(NATIVE) && mkdir -p $(NATIVE)
	$(if $(PRIVATE_ONEDNN),install $(wildcard $(ONEDNN_PREFIX)/lib/libdnnl.so.3) $(NATIVE))
	$(if $(ONEDNN_LICENCES),install -m 644 -D -t $(NATIVE)/licenses/oneDNN $(ONEDNN_LICENCES))
	@$(CC) $(LDFLAGS) -s -shared -Wl,-soname,$(notdir $(SHARED)) $(LIBRARY_OBJECTS) $(LIBS) -Wl,-rpath,'$$ORIGIN' \
		-Wl,-z,now -o $(NATIVE)/$(notdir $(SHARED))
	@$(CC) $(LDFLAGS) -s -shared $(PROVIDER_PARTS) $(NATIVE)/$(notdir $(SHARED)) $(PROVIDER_LIBS) \
		-o $(NATIVE)/$(notdir $(PROVIDER))
	@$(CC) $(LDFLAGS) -s $(CLI_OBJECTS) $(NATIVE)/$(notdir $(SHARED)) -Wl,--allow-shlib-undefined -Wl,-rpath,'$$ORIGIN' \
		-o $(NATIVE)/bf16rewrite

# It needs this machine's libraries.
local-wheel:
	@scripts/install_deps.sh wheel
	rm -rf $(BUILD)/wheel
	MAKEFLAGS= BUILD=$(BUILD) CFLAGS='$(CFLAGS)' LDFLAGS='$(LDFLAGS)' .deps/wheel/bin/pip wheel -q --no-deps -w $(BUILD)/wheel .

wheel: local-wheel
	rm -rf dist
	PATH=$(CURDIR)/.deps/wheel/bin:$$PATH auditwheel repair -w dist $(BUILD)/wheel/*.whl

check-python: wheel
	tests/python/run.sh dist/*.whl
