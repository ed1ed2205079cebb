# The tests and the examples. Included by the top Makefile.am.

AM_TESTS_ENVIRONMENT = WHET_MODULE_DIR='$(abs_builddir)/.libs'; export WHET_MODULE_DIR; \
	WHET_TEST_DATA="$${WHET_TEST_DATA:-$(abs_srcdir)/../shared/data}"; export WHET_TEST_DATA; \
	CC='$(CC)' CXX='$(CXX)' MAKE='$(MAKE)'; export CC CXX MAKE;
TEST_EXTENSIONS = .sh
SH_LOG_COMPILER = bash

check_PROGRAMS = $(c_tests)
TESTS = $(c_tests)

# The C tests reach inside the library, so they link its objects through a convenience copy.
c_tests =
if HAVE_CMOCKA
check_LTLIBRARIES = tests/libsupport.la
tests_libsupport_la_SOURCES = $(libwhet_la_SOURCES) tests/support.c tests/support.h \
	tests/operator_cases.c tests/operator_cases.h
tests_libsupport_la_LIBADD = $(libwhet_la_LIBADD) $(CMOCKA_LIBS)
LDADD = tests/libsupport.la

c_tests += tests/test_operators

if HAVE_CUDA
c_tests += tests/test_cuda
tests_test_cuda_SOURCES = tests/test_cuda.c
tests_test_cuda_LDADD = lib/backend_cuda/region_source.lo $(LDADD) $(CUDA_LDFLAGS) -lnvrtc -lcudart_static -lrt
endif
endif
