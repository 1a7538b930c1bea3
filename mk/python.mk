# The provider for ONNX Runtime, and the Python package.
.PHONY: provider provider-deps install-provider package-files local-wheel wheel check-python check-wheel

ONNXRUNTIME_INCLUDE ?= .deps/onnxruntime/include/onnxruntime/core/session
export ONNXRUNTIME_INCLUDE
PROVIDER := $(BUILD)/libbf16rewrite_provider.so
PROVIDER_OBJECTS := $(call objects,$(wildcard src/provider/*.c))
PROVIDER_PARTS := $(PROVIDER_OBJECTS) $(BUILD)/generated/onnx.pb-c.o
PROVIDER_LIBS = -Wl,--as-needed $(PACKAGE_LIBS) -ldl -pthread -Wl,--allow-shlib-undefined -Wl,-rpath,'$$ORIGIN'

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

# What the package carries. It is linked anew, to find its libraries beside itself. linked.txt names the archives in it.
NATIVE := $(BUILD)/native
ONEDNN_LICENCES := $(wildcard $(addprefix $(PRIVATE_ONEDNN)/share/doc/dnnl/,LICENSE THIRD-PARTY-PROGRAMS))
SHARED_ONEDNN := $(wildcard $(PRIVATE_ONEDNN:%=%/lib/libdnnl.so.3))
package-files: $(LIBRARY_OBJECTS) $(CLI_OBJECTS) $(PROVIDER_PARTS)
	@rm -rf $(NATIVE) && mkdir -p $(NATIVE)
	$(if $(SHARED_ONEDNN),install $(SHARED_ONEDNN) $(NATIVE))
	$(if $(ONEDNN_LICENCES),install -m 644 -D -t $(NATIVE)/licenses/libdnnl $(ONEDNN_LICENCES))
	$(if $(LICENCES),cp -rT $(LICENCES) $(NATIVE)/licenses)
	@$(CC) $(LDFLAGS) -s -shared -Wl,-soname,$(notdir $(SHARED)) $(LIBRARY_OBJECTS) $(LIBS) -Wl,-rpath,'$$ORIGIN' \
		-Wl,-z,now -Wl,-Map,$(BUILD)/native.map -o $(NATIVE)/$(notdir $(SHARED))
	@sed -n 's|^[^ ]*/\(lib[^/]*\)\.a(.*|\1|p' $(BUILD)/native.map | sort -u > $(NATIVE)/linked.txt
	$(if $(UNPACKED),LD_LIBRARY_PATH=$(UNPACKED) ldd $(NATIVE)/$(notdir $(SHARED)) | grep -o '$(UNPACKED)/[^ ]*' | xargs -r install -t $(NATIVE))
	@$(CC) $(LDFLAGS) -s -shared $(PROVIDER_PARTS) $(NATIVE)/$(notdir $(SHARED)) $(PROVIDER_LIBS) \
		-o $(NATIVE)/$(notdir $(PROVIDER))
	@$(CC) $(LDFLAGS) -s $(CLI_OBJECTS) $(NATIVE)/$(notdir $(SHARED)) -Wl,--allow-shlib-undefined -Wl,-rpath,'$$ORIGIN' \
		-o $(NATIVE)/bf16rewrite
	$(if $(LICENCES),patchelf --set-rpath '$$ORIGIN' $(NATIVE)/*bf16rewrite*)

# It needs this machine's libraries.
local-wheel:
	@scripts/install_deps.sh wheel
	rm -rf $(BUILD)/wheel
	MAKEFLAGS= BUILD=$(BUILD) CFLAGS='$(CFLAGS)' LDFLAGS='$(LDFLAGS)' .deps/wheel/bin/pip wheel -q --no-deps -w $(BUILD)/wheel .

wheel:
	scripts/build_manylinux_wheel.sh

check-python: local-wheel
	tests/python/run.sh $(BUILD)/wheel/*.whl

check-wheel: wheel
	tests/python/run.sh dist/*.whl
