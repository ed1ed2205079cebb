# The library's binary interface, against the recorded one. Included by the top Makefile.am.
#   make check-abi      fails if the exported symbols, or the types that they reach, have changed
#   make abi-baseline   records them as they now are

EXTRA_DIST += abi/libwhet.abi abi/libwhet.symbols

abi/built/libwhet.symbols: libwhet.la
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
		nm -D --defined-only .libs/libwhet.so | cut -d' ' -f3 | LC_ALL=C sort >$@

# libabigail is shown a pointer to each exported function, as the headers declare it. The library's
# own debug information would also lay open the insides of the handles, which are free to change.
abi/built/libwhet.abi: abi/built/libwhet.symbols $(pkginclude_HEADERS)
	$(AM_V_GEN)$(SED) 's/.*/__typeof__(&) *the_&;/' $< >$(@D)/interface.c
	$(AM_V_at). ./libwhet.la && $(CC) -g -fPIC -shared -Wl,-soname,$$dlname -I$(srcdir)/include \
		-include whet/whet.h -o $(@D)/interface.so $(@D)/interface.c
	$(AM_V_at)abidw --no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture \
		--no-elf-needed --type-id-style hash --out-file $@ $(@D)/interface.so

.PHONY: abi-baseline check-abi
abi-baseline: abi/built/libwhet.abi abi/built/libwhet.symbols
	cp $^ $(srcdir)/abi/

check-abi: abi/built/libwhet.abi abi/built/libwhet.symbols
	@diff -u $(srcdir)/abi/libwhet.symbols abi/built/libwhet.symbols && \
		abidiff --harmless $(srcdir)/abi/libwhet.abi abi/built/libwhet.abi || \
		{ echo 'The interface has changed. If that is meant, see docs/installing.md.' >&2; exit 1; }
