# The tests. Included by the top Makefile.am.

AM_TESTS_ENVIRONMENT = WHET_MODULE_DIR='$(abs_builddir)/.libs'; export WHET_MODULE_DIR; \
	WHET_TEST_DATA="$${WHET_TEST_DATA:-$(abs_srcdir)/../shared/data}"; export WHET_TEST_DATA; \
	LOCPATH='$(abs_builddir)/tests/locales'; export LOCPATH; \
	CC='$(CC)' CXX='$(CXX)' MAKE='$(MAKE)'; export CC CXX MAKE;
TEST_EXTENSIONS = .sh
SH_LOG_COMPILER = bash

shell_tests = tests/test_command.sh tests/test_install.sh tests/test_resume.sh \
	tests/test_failures.sh tests/test_mpi.sh tests/test_fixtures.sh tests/test_manual.sh
check_PROGRAMS = $(c_tests)
TESTS = $(c_tests) $(shell_tests)

# The C tests reach inside the library, so they link its objects through a convenience copy.
c_tests =
if HAVE_CMOCKA
check_LTLIBRARIES = tests/libsupport.la
tests_libsupport_la_SOURCES = $(libwhet_la_SOURCES) tests/support.c tests/support.h \
	tests/operator_cases.c tests/operator_cases.h tests/operator_probe.c tests/operator_probe.h
tests_libsupport_la_LIBADD = $(libwhet_la_LIBADD) $(CMOCKA_LIBS)
LDADD = tests/libsupport.la $(DNNL_LIBS)

c_tests += \
	tests/test_backbones \
	tests/test_chains \
	tests/test_check \
	tests/test_cpu \
	tests/test_data \
	tests/test_debug \
	tests/test_faults \
	tests/test_finetune \
	tests/test_formats \
	tests/test_graph \
	tests/test_host \
	tests/test_layouts \
	tests/test_limits \
	tests/test_loader \
	tests/test_misuse \
	tests/test_model \
	tests/test_onnx \
	tests/test_operators \
	tests/test_parallel \
	tests/test_passes \
	tests/test_predictor \
	tests/test_tasks \
	tests/test_trainer \
	tests/test_transformers

check_PROGRAMS += tests/sweep/sweep
tests_sweep_sweep_SOURCES = tests/sweep/convolutions.c tests/sweep/draw.c tests/sweep/main.c \
	tests/sweep/models.c tests/sweep/sweep.h

comma = ,
faulty_memory = malloc calloc aligned_alloc realloc reallocarray vasprintf open_memstream \
	pthread_create free
faulty_calls = $(faulty_memory) \
	open fstat pread opendir readdir fopen fwrite fflush fsync fclose mkdir rename json_loadb
tests_test_faults_SOURCES = tests/test_faults.c tests/faults.c tests/faults.h tests/faulty_memory.c
tests_test_faults_LDFLAGS = -export-dynamic $(addprefix -Wl$(comma)--wrap=,$(faulty_calls))

# A locale with decimal commas. Where it cannot be made, its test says so.
check_DATA = tests/locales/de_DE/LC_NUMERIC
tests/locales/de_DE/LC_NUMERIC:
	-$(AM_V_GEN)$(MKDIR_P) tests/locales && localedef -i de_DE -f ISO-8859-1 tests/locales/de_DE

if HAVE_CUDA
c_tests += tests/test_cuda
tests_test_cuda_SOURCES = tests/test_cuda.c
tests_test_cuda_LDADD = lib/backend_cuda/jit/compiler.lo lib/backend_cuda/region/source.lo $(LDADD) $(CUDA_LDFLAGS) -lnvrtc -lcudart_static -lrt

# A driver for machines without a GPU, as libcuda.so.1.
check_LTLIBRARIES += tests/mock/libcuda.la
tests_mock_libcuda_la_SOURCES = tests/mock/driver.c tests/mock/idle.c tests/mock/libraries.c
tests_mock_libcuda_la_LDFLAGS = -shared -version-info 1 -rpath $(pkglibdir)

# test_faults's copy of the module.
check_LTLIBRARIES += tests/whet_cuda.la
tests_whet_cuda_la_SOURCES = tests/faulty_memory.c
tests_whet_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) -DFAULT_KIND=FAULT_MODULE_MEMORY
tests_whet_cuda_la_LIBADD = $(whet_cuda_la_OBJECTS) $(whet_cuda_la_LIBADD)
tests_whet_cuda_la_DEPENDENCIES = $(whet_cuda_la_OBJECTS)
tests_whet_cuda_la_LDFLAGS = -module -avoid-version -shared -rpath $(pkglibdir) \
	-export-symbols-regex '^whet_cuda_backend$$' $(addprefix -Wl$(comma)--wrap=,$(faulty_memory))
endif
endif

EXTRA_DIST += $(shell_tests) tests/support.sh tests/consumer tests/fixtures \
	$(wildcard $(srcdir)/tests/parity/*.py) tests/parity/requirements.txt

.PHONY: check-parity
check-parity: all
	$(AM_TESTS_ENVIRONMENT) WHET_BUILD_DIR='$(abs_builddir)' $(PYTHON) -m pytest -rsP $(srcdir)/tests/parity
