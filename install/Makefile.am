# What lets other builds find an installed whet, and the manual. Included by the top Makefile.am.
# Outside /usr, everything finds the rest by a relative path, so the installed tree may be moved.

relative = $(shell realpath --canonicalize-missing --no-symlinks --relative-to='$(1)' '$(2)')
in_usr = $(filter /usr /usr/,$(prefix))
# Where the loader looks by itself, as libtool found it.
in_loaders_path = $(or $(in_usr),$(filter $(libdir),$(LOADER_DIRECTORIES)))

command_rpath = $(if $(in_usr),,-Wl$(comma)-rpath$(comma)'$$ORIGIN/$(call relative,$(bindir),$(libdir))')
comma = ,

cmakedir = $(libdir)/cmake/whet
pkgconfig_DATA = whet.pc
cmake_DATA = whet-config.cmake whet-config-version.cmake
CLEANFILES += $(pkgconfig_DATA) $(cmake_DATA)
EXTRA_DIST += $(pkgconfig_DATA:%=install/%.in) $(cmake_DATA:%=install/%.in)

fill_in = $(SED) -e 's|%VERSION%|$(PACKAGE_VERSION)|' \
	-e 's|%PREFIX%|$(or $(in_usr),$${pcfiledir}/$(call relative,$(pkgconfigdir),$(prefix)))|' \
	-e 's|%LIBDIR%|$(call relative,$(prefix),$(libdir))|' \
	-e 's|%INCLUDEDIR%|$(call relative,$(prefix),$(includedir))|' \
	-e 's|%LIBDIR_TO_INCLUDEDIR%|$(call relative,$(libdir),$(includedir))|' \
	-e 's|%RPATH%|$(if $(in_loaders_path),,-Wl$(comma)-rpath$(comma)$${libdir} )|' \
	-e 's|%PRIVATE_LIBS%|$(DNNL_RPATH) $(TIFF_STATIC_LIBS) $(OPENMP_CFLAGS)|'

whet.pc: install/whet.pc.in Makefile
	$(AM_V_GEN)$(fill_in) $< >$@
whet-config.cmake: install/whet-config.cmake.in Makefile
	$(AM_V_GEN)$(fill_in) $< >$@
whet-config-version.cmake: install/whet-config-version.cmake.in Makefile
	$(AM_V_GEN)$(fill_in) $< >$@

# The loader finds a new library in its own directories only once its cache has been remade.
install-exec-hook:
	$(if $(DESTDIR),,$(if $(in_loaders_path),-PATH="$$PATH:/sbin" ldconfig))

dist_doc_DATA = README.md LICENSE
manual_files = $(patsubst $(srcdir)/%,%,$(wildcard \
	$(addprefix $(srcdir)/,docs/*.md docs/*/*.md docs/pictures/* examples/*.c examples/*.[ch]pp examples/*.txt)))

install-data-local:
	for file in $(manual_files); do \
		$(MKDIR_P) "$(DESTDIR)$(docdir)/$${file%/*}" && \
		$(INSTALL_DATA) "$(srcdir)/$$file" "$(DESTDIR)$(docdir)/$$file" || exit; \
	done

uninstall-local:
	for file in $(manual_files); do rm -f "$(DESTDIR)$(docdir)/$$file"; done
