# Fuzzing: a build of its own by clang, with libFuzzer and the sanitizers. Included by the top
# Makefile.am.
#   make check-fuzz [FUZZ_SECONDS=600] [FUZZ_TARGETS='onnx npy']

FUZZ_CC = clang
FUZZ_SECONDS = 2
FUZZ_TARGETS =
fuzz_flags = -O1 -gline-tables-only -pthread -fopenmp -fsanitize=address,undefined \
	-fno-sanitize-recover=all
fuzz_sources = tests/fuzz/data.c tests/fuzz/fuzz.c tests/fuzz/images.c tests/fuzz/models.c
fuzz_objects = $(patsubst %.c,fuzz/%.o,$(filter %.c,$(libwhet_la_SOURCES)) $(fuzz_sources))
EXTRA_DIST += $(fuzz_sources) tests/fuzz/fuzz.h tests/fuzz/run.sh

# The kernels parse nothing, so their coverage would only slow the search.
fuzz/%.o: %.c $(filter %.h,$(libwhet_la_SOURCES)) $(pkginclude_HEADERS) | $(BUILT_SOURCES)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(FUZZ_CC) $(DEFS) -I. $(AM_CPPFLAGS) -std=c11 $(fuzz_flags) \
		$(if $(findstring backend_cpu,$<),-O0,-fsanitize=fuzzer-no-link) -c -o $@ $<

fuzz/fuzz: $(fuzz_objects)
	$(AM_V_GEN)$(FUZZ_CC) $(fuzz_flags) -fsanitize=fuzzer -o $@ $^ $(libwhet_la_LIBADD)

.PHONY: check-fuzz
check-fuzz: fuzz/fuzz
	$(srcdir)/tests/fuzz/run.sh fuzz/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)
