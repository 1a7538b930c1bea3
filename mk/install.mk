# The libraries, installing, and the source archive.
.PHONY: install uninstall dist check-install

SHARED := $(BUILD)/libbf16rewrite.so.$(ABI)
STATIC := $(BUILD)/libbf16rewrite.a
all: $(SHARED) $(STATIC)

$(SHARED): $(LIBRARY_OBJECTS)
	@echo "LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F) $^ $(LIBS) $(RUNPATH) -o $@

# One object, whose hidden names are local, so that none clashes with the caller's.
$(STATIC): $(LIBRARY_OBJECTS)
	@echo "AR $@"
	@$(CC) -r -nostdlib $^ -o $(@:.a=.o) && $$($(CC) -print-prog-name=objcopy) --localize-hidden $(@:.a=.o)
	@rm -f $@ && $(AR) rcs $@ $(@:.a=.o)

ROOT = $(DESTDIR)$(PREFIX)
INSTALLED := bin/bf16rewrite include/bf16rewrite.h lib/libbf16rewrite.a lib/libbf16rewrite.so \
	lib/libbf16rewrite.so.$(ABI) lib/libbf16rewrite_provider.so lib/pkgconfig/bf16rewrite.pc \
	share/man/man1/bf16rewrite.1 share/bash-completion/completions/bf16rewrite
# A oneDNN that was fetched into this folder goes along, with the run-time libraries that came with it.
FETCHED := $(filter $(CURDIR)/%,$(ONEDNN_PREFIX))
CARRIED := $(wildcard $(addprefix $(FETCHED)/lib/,libdnnl.so.3 libgomp.so.1 libstdc++.so.6 libgcc_s.so.1))
installed_runpath = $(if $(FETCHED),-Wl$(comma)-rpath$(comma)'$$ORIGIN/$(1)',$(RUNPATH))
comma := ,

install: all
	install -d $(foreach file,$(INSTALLED),"$(ROOT)/$(dir $(file))") "$(ROOT)/share/bf16rewrite"
	@$(CC) $(LDFLAGS) $(CLI_OBJECTS) $(LIBRARY_OBJECTS) $(LIBS) $(call installed_runpath,../lib/bf16rewrite) \
		-o "$(ROOT)/bin/bf16rewrite"
	@$(CC) $(LDFLAGS) -shared -Wl,-soname,$(notdir $(SHARED)) $(LIBRARY_OBJECTS) $(LIBS) \
		$(call installed_runpath,bf16rewrite) -o "$(ROOT)/lib/$(notdir $(SHARED))"
	ln -sf $(notdir $(SHARED)) "$(ROOT)/lib/libbf16rewrite.so"
	$(if $(FETCHED),install -D -t "$(ROOT)/lib/bf16rewrite" $(CARRIED) && ln -sf libdnnl.so.3 "$(ROOT)/lib/bf16rewrite/libdnnl.so")
	install -m 644 $(STATIC) "$(ROOT)/lib"
	install -m 644 include/bf16rewrite.h "$(ROOT)/include"
	install -m 644 share/bf16rewrite.1 "$(ROOT)/share/man/man1"
	install -m 644 share/completion.bash "$(ROOT)/share/bash-completion/completions/bf16rewrite"
	install -m 644 examples/*.c models/digits.xml models/digits.bin "$(ROOT)/share/bf16rewrite"
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|; s|@PACKAGES@|$(PACKAGES)|' share/bf16rewrite.pc.in | \
		sed 's|@ONEDNN@|$(if $(FETCHED),$${libdir}/bf16rewrite,$(ONEDNN_PREFIX)/lib)|g' > "$(ROOT)/lib/pkgconfig/bf16rewrite.pc"
	@if scripts/install_deps.sh provider; then $(MAKE) --no-print-directory install-provider; \
		else echo "All but the provider for ONNX Runtime is installed." >&2; fi

uninstall:
	rm -f $(foreach file,$(INSTALLED),"$(ROOT)/$(file)")
	rm -rf "$(ROOT)/lib/bf16rewrite" "$(ROOT)/share/bf16rewrite"

dist:
	git archive --prefix=bf16rewrite-$(VERSION)/ -o bf16rewrite-$(VERSION).tar.gz HEAD

check-install: provider-deps
	tests/install.sh
