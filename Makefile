# The product is built by `make`. The other targets install what they lack, and need root.

PREFIX ?= /usr/local
BUILD ?= build
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g
BPF_CC ?= clang
PYTHON ?= /usr/bin/python3
JOBS := $(shell nproc)

FOLDERS := agent audit capture core decode evidence firewall gateway report retention search \
	selfcheck upload
MODULES := $(filter-out selfcheck/guest,$(shell find $(FOLDERS) -type d | sort))
# Loaded when they are needed, so only their headers count here.
LOADED_LIBRARIES := libcurl libarchive sqlite3
LIBRARIES := libnl-route-3.0 libpcap libmnl libnftnl libzstd libssl libcrypto jansson libseccomp libcap-ng expat \
	libxxhash zlib libcares libbpf
# llhttp where it exists. HTTP_LIBRARY=http_parser, with a fresh BUILD, takes the other all the same.
HTTP_LIBRARY := $(shell $(PKG_CONFIG) --atleast-version=9 libllhttp 2>/dev/null && echo llhttp || echo http_parser)
LIBRARIES += $(if $(filter llhttp,$(HTTP_LIBRARY)),libllhttp)
UNUSED_SOURCES := $(filter-out %_$(HTTP_LIBRARY).c,$(wildcard decode/http_with_*.c))

WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wold-style-definition -Wformat=2 -Wcast-qual -Wwrite-strings -Wvla -Wundef \
	-Wimplicit-fallthrough -Wno-missing-field-initializers
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
	-fstack-clash-protection -fPIE
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# Asked for late, so that a target can install the libraries first.
OWN_CPPFLAGS = -I. -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DRECORD_OBJECT='"$(BPF_OBJECT)"' \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LIBRARIES) $(LOADED_LIBRARIES)))
OWN_CFLAGS = -std=c11 -pthread -ffunction-sections -fdata-sections $(WARNINGS) $(if $(SANITIZE),$(SANITIZERS),$(HARDENING))
OWN_LDFLAGS := -Wl,--gc-sections,--as-needed,-z,relro,-z,now
# Not every distribution's compiler makes a PIE by default.
OWN_LDLIBS = $(if $(SANITIZE),,-pie) $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) \
	$(if $(filter http_parser,$(HTTP_LIBRARY)),-lhttp_parser) -lresolv

# The program that records in line runs in the kernel, and is built into the executable. libbpf
# needs its debug information.
BPF_SOURCE := capture/inline/record.bpf.c
BPF_OBJECT := $(BUILD)/$(BPF_SOURCE:.c=.o)
BPF_FLAGS = -target bpf -mcpu=v3 -std=gnu11 -ffreestanding -O2 -g -fdebug-prefix-map=$(CURDIR)=. -I. \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch) $(WARNINGS)

LIBRARY_SOURCES := $(filter-out $(UNUSED_SOURCES) $(BPF_SOURCE),$(wildcard $(MODULES:%=%/*.c)))
GUEST_SOURCES := $(wildcard selfcheck/guest/*.c)
SOURCES := $(LIBRARY_SOURCES) $(GUEST_SOURCES) $(wildcard cli/*.c)
UNIT_SOURCES := $(wildcard tests/unit/*.c)
BENCH_SOURCES := $(wildcard tests/bench/*.c)
FUZZ_SOURCES := $(filter-out tests/fuzz/replay.c,$(wildcard tests/fuzz/*.c))
C_FILES := $(SOURCES) $(BPF_SOURCE) $(wildcard $(MODULES:%=%/*.h) selfcheck/guest/*.h cli/*.h \
	tests/*/*.[ch])
# Scripts are known by their first lines. Asked for late, since only the linters need them.
scripts_in = $(shell find .ci scripts tests units -type f -size -256k ! -name '*.py' -exec \
	awk 'FNR == 1 && /^\043!.*$(1)/ { print FILENAME } { nextfile }' {} + | sort)
PYTHON_FILES = tests $(call scripts_in,python)
SHELL_FILES = $(call scripts_in,[\/ ](ba)?sh( |$$)) units/completion.bash
UNITS := $(UNIT_SOURCES:tests/unit/%.c=$(BUILD)/unit/%)

Q := $(if $(V),,@)
say = $(if $(V),@:,@echo '  $(1) $(2)')
LINK = $(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(OWN_LDFLAGS) $(LDFLAGS) -o $@ $^ $(OWN_LDLIBS) $(LDLIBS)

.PHONY: all units libraries test-programs test test-guests guest-test-programs test-platforms stress bench fuzz demo lint format typecheck tidy clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/tapwitness $(BUILD)/tapwitness-selfcheck
units: $(UNITS) $(BUILD)/replay $(BUILD)/http-transcript

libraries:
	@$(PKG_CONFIG) --exists $(LIBRARIES) $(LOADED_LIBRARIES) && command -v $(BPF_CC) >/dev/null || \
		{ echo 'Libraries or clang are missing: run "sudo scripts/install-deps build".' >&2; exit 1; }

$(BUILD)/%.o: %.c Makefile | libraries
	$(call say,CC,$<)
	@mkdir -p $(@D)
	$(Q)$(CC) $(OWN_CPPFLAGS) $(CPPFLAGS) $(OWN_CFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BPF_OBJECT): $(BPF_SOURCE) Makefile | libraries
	$(call say,BPF,$<)
	@mkdir -p $(@D)
	$(Q)$(BPF_CC) $(BPF_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/capture/inline/program.o: $(BPF_OBJECT)
$(BUILD)/report/render/render_page.o: report/render/page.css report/render/page.js
$(BUILD)/firewall/policy/expected.o: $(wildcard units/expected/*.list)
$(BUILD)/agent/hypervisor/hook_file.o: $(wildcard units/hooks/*)

$(BUILD)/libtapwitness.a: $(LIBRARY_SOURCES:%.c=$(BUILD)/%.o)
	$(Q)$(RM) $@ && $(AR) qcs $@ $^

$(BUILD)/tapwitness: $(patsubst %.c,$(BUILD)/%.o,$(wildcard cli/*.c)) $(BUILD)/libtapwitness.a
	$(call say,LD,$@)
	$(LINK)

# Static, for a guest with no libraries, and against libc alone, since some distributions have no other
# static library. The sanitizers cannot be linked so.
$(BUILD)/tapwitness-selfcheck: OWN_LDLIBS = $(if $(SANITIZE),,-static-pie -s)
$(BUILD)/tapwitness-selfcheck: $(GUEST_SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/libtapwitness.a
	$(call say,LD,$@)
	$(LINK)

$(BUILD)/unit/%: $(BUILD)/tests/unit/%.o $(BUILD)/libtapwitness.a
	@mkdir -p $(@D)
	$(LINK) -lcmocka

$(BUILD)/http-transcript: $(BUILD)/tests/http/transcript.o $(BUILD)/libtapwitness.a
	$(LINK)

# The fuzz targets answer for the store.
$(BUILD)/replay $(BUILD)/fuzzer: OWN_LDFLAGS += -Wl,--wrap=http_exchange
$(BUILD)/replay: $(FUZZ_SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/tests/fuzz/replay.o $(BUILD)/libtapwitness.a
	$(LINK)

$(BUILD)/fuzzer: $(FUZZ_SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/libtapwitness.a
	$(LINK) -fsanitize=fuzzer

# FUZZ picks targets, and FUZZ_SECONDS is the time for each.
fuzz:
	@scripts/install-deps build test fuzz
	@$(MAKE) --no-print-directory -j$(JOBS) $(BUILD)/fuzz/fuzzer BUILD=$(BUILD)/fuzz CC=clang \
		SANITIZE=1 CFLAGS='-O1 -g -fsanitize=fuzzer-no-link'
	@PYTHONPATH=tests/lab $(PYTHON) -B tests/fuzz/campaign.py $(BUILD)/fuzz $(or $(FUZZ_SECONDS),120) $(FUZZ)

test-programs:
	@scripts/install-deps build guest test
	@$(MAKE) --no-print-directory -j$(JOBS) all units
	@$(MAKE) --no-print-directory -j$(JOBS) all units BUILD=$(BUILD)/sanitize SANITIZE=1 CFLAGS='-O1 -g'
	@tests/lab/guest/build $(BUILD)/guest --with-switch
	@scripts/install-stores $(BUILD)/stores

# TESTS picks some, as in: make test TESTS='-k serial'
test: test-programs
	@TAPWITNESS_BUILD=$(abspath $(BUILD)) $(PYTHON) -B -m pytest tests $(TESTS)

guest-test-programs:
	@scripts/install-deps build guest test debian-guest
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@tests/lab/guest/build $(BUILD)/guest --with-switch
	@tests/guests/image/build $(BUILD)/debian
	@tests/guests/image/build $(BUILD)/hypervisor hypervisor
	@tests/guests/bare-host/build $(BUILD)/bare-host
	@scripts/install-stores $(BUILD)/stores

# The slow tests: a stock Debian guest and Chromium under each shipped policy, Debian's kernel, the
# package and the guides. GUEST_RESULTS names a folder for each run's bundle, report and screenshot.
test-guests: guest-test-programs
	@TAPWITNESS_BUILD=$(abspath $(BUILD)) $(PYTHON) -B -m pytest -n $(JOBS) --maxprocesses 4 \
		--dist loadgroup tests/guests $(TESTS)

# The suite in a Debian 13 root, and the kernel's tests on three kernels. PLATFORM picks among
# debian13, linux-6.1, linux-6.12 and linux-newest.
test-platforms:
	@scripts/install-deps build guest test platforms
	@PYTHON=$(PYTHON) tests/platforms/run $(BUILD) '$(PLATFORM)' $(TESTS)

# `make test` has the same scenarios, short and without growth.py. STRESS_SEED varies them.
stress:
	@scripts/install-deps build guest test stress
	@tests/lab/guest/build $(BUILD)/guest
	@scripts/install-stores $(BUILD)/stores
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@STRESS=full TAPWITNESS_BUILD=$(abspath $(BUILD)) $(PYTHON) -B -m pytest -n 0 -s -vv \
		tests/stress/test_*.py tests/stress/growth.py tests/guests/test_recorded_on_kernel.py $(TESTS)

$(BUILD)/bench/%: $(BUILD)/tests/bench/%.o $(BUILD)/libtapwitness.a
	@mkdir -p $(@D)
	$(LINK)

bench:
	@scripts/install-deps build guest test debian-guest bench
	@tests/lab/guest/build $(BUILD)/guest
	@tests/guests/image/build $(BUILD)/debian
	@scripts/install-stores $(BUILD)/stores
	@$(MAKE) --no-print-directory -j$(JOBS) all $(BENCH_SOURCES:tests/%.c=$(BUILD)/%)
	@PYTHONPATH=tests/lab $(PYTHON) -B tests/bench/run.py $(abspath $(BUILD)) $(BENCH)

demo:
	@scripts/install-deps build guest
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@tests/lab/guest/build $(BUILD)/guest
	@scripts/demo $(BUILD)

lint:
	@scripts/install-deps build test lint
	@echo "  FORMAT"
	$(Q)clang-format --dry-run --Werror $(C_FILES) $(UNUSED_SOURCES)
	shellcheck $(SHELL_FILES)
	$(PYTHON) -m flake8 $(PYTHON_FILES)
	scripts/check-includes
	@$(MAKE) --no-print-directory -j$(JOBS) typecheck tidy

format:
	clang-format -i $(C_FILES) $(UNUSED_SOURCES)

# gcc compiles in full, since some of its warnings come from the optimiser.
typecheck:
	@$(MAKE) --no-print-directory all BUILD=$(BUILD)/strict CC=gcc CFLAGS='-O2 -Werror'
	@echo '  CLANG -Werror'
	$(Q)clang $(OWN_CPPFLAGS) -std=c11 $(WARNINGS) -Werror -fsyntax-only $(SOURCES)
	$(Q)clang $(BPF_FLAGS) -Werror -fsyntax-only $(BPF_SOURCE)

tidy: $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))

TIDY_FLAGS = $(OWN_CPPFLAGS) -std=c11
$(BUILD)/tidy/$(BPF_SOURCE:.c=.ok): TIDY_FLAGS = $(BPF_FLAGS)
$(BUILD)/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy
	$(call say,TIDY,$<)
	@mkdir -p $(@D)
	$(Q)clang-tidy --quiet $< -- $(TIDY_FLAGS) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

include install.mk

clean:
	$(RM) -r $(BUILD)

-include $(patsubst %.c,$(BUILD)/%.d,$(filter %.c,$(C_FILES)))
