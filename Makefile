# Builds libshunt.so and shunt. The other targets are in mk/, one file for each.

BUILD ?= build
VERSION := 0.2.0

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla \
	-Wundef -Wpointer-arith -Wwrite-strings $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
ALL_CPPFLAGS := -I. -D_GNU_SOURCE -include base/compat.h -DSHUNT_VERSION='"$(VERSION)"' $(CPPFLAGS)
ALL_CFLAGS = -std=gnu11 -pthread $(WARNINGS) $(WHOLE_PROGRAM) $(SANITIZERS) $(CFLAGS)

# Before glibc 2.34 these are libraries apart. librt has calls that base/real.h must find at the start.
override LDFLAGS += -Wl,--push-state,--no-as-needed,-ldl,-lrt,--pop-state

# Fortified headers define inline functions under the very names that preload/ exports.
LAYER_CFLAGS := -fPIC -fvisibility=hidden -ftls-model=initial-exec -U_FORTIFY_SOURCE \
	-fno-plt -ffunction-sections -fdata-sections

# Inlining across files takes over half of the calls off a short connection's way. The objects also
# hold ordinary code, for every link but the library's. It needs gcc; LTO= turns it off.
# The -fno options limit what gcc infers across files from libc's attributes, and from casts.
IS_CLANG := $(findstring clang,$(shell $(CC) --version 2>/dev/null))
LTO ?= $(if $(IS_CLANG)$(SANITIZE),,-flto=auto -ffat-lto-objects \
	-fno-delete-null-pointer-checks -fno-ipa-reference -fno-strict-aliasing \
	--param inline-unit-growth=400 --param max-inline-insns-single=200)
WHOLE_PROGRAM := -fno-lto

LAYERS := preload wait process socket/call socket/life socket/shifted socket/core stream peer \
	sdp/service sdp/ops sdp shm/handshake shm shm/folder bcopy zcopy rdma link event config stats \
	base/os base
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(addsuffix /*.c,$(1))))

COMMAND_FOLDERS := cli cli/run cli/stat cli/check cli/doctor

# What base/clock.h needs, for the tools that link no more of the library.
CLOCK := $(BUILD)/obj/base/libc.o $(BUILD)/obj/base/real.o

.PHONY: all clean
all: $(BUILD)/libshunt.so $(BUILD)/shunt

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(LAYER_CFLAGS) -MMD -MP -c $< -o $@

$(call objects,$(LAYERS)): WHOLE_PROGRAM := $(LTO)

# The link overlooks the pragma in preload/waiting.c, and each file has been checked by then.
$(BUILD)/libshunt.so: WHOLE_PROGRAM := $(if $(LTO),$(LTO) -Wno-maybe-uninitialized)
$(BUILD)/libshunt.so: $(call objects,$(LAYERS))
	$(CC) $(ALL_CFLAGS) -shared -Wl,-Bsymbolic-functions,-z,now,-z,relro,-z,nodelete,--gc-sections $(LDFLAGS) $^ -o $@

# Everything but the libc entry points, for the command and for tests.
$(BUILD)/libcore.a: $(call objects,$(filter-out preload,$(LAYERS)))
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/shunt: $(call objects,$(COMMAND_FOLDERS)) $(BUILD)/libcore.a
	$(CC) $(ALL_CFLAGS) -Wl,--gc-sections $(LDFLAGS) $^ -o $@

clean:
	rm -rf $(BUILD)

include $(sort $(wildcard mk/*.mk))
-include $(wildcard $(patsubst %,$(BUILD)/obj/%/*.d,$(LAYERS) $(COMMAND_FOLDERS)))
