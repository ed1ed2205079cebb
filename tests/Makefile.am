# The tests. Included by the top Makefile.am.

AM_TESTS_ENVIRONMENT = WHET_MODULE_DIR='$(abs_builddir)/.libs'; export WHET_MODULE_DIR; \
	WHET_TEST_DATA="$${WHET_TEST_DATA:-$(abs_srcdir)/../shared/data}"; export WHET_TEST_DATA; \
	LOCPATH='$(abs_builddir)/tests/locales'; export LOCPATH; \
	CC='$(CC)' CXX='$(CXX)' MAKE='$(MAKE)'; export CC CXX MAKE;
TEST_EXTENSIONS = .sh
SH_LOG_COMPILER = bash

shell_tests = \
	tests/backend/test_mock_gpu.sh \
	tests/backend/test_sweeps.sh \
	tests/cli/test_command.sh \
	tests/cli/test_install.sh \
	tests/cli/test_manual.sh \
	tests/cli/test_mpi.sh \
	tests/cli/test_predict.sh \
	tests/robustness/test_failures.sh \
	tests/robustness/test_fixtures.sh \
	tests/robustness/test_resume.sh
check_PROGRAMS = $(c_tests)
TESTS = $(c_tests) $(shell_tests)

# The C tests reach inside the library, so they link its objects through a convenience copy.
c_tests =
if HAVE_CMOCKA
check_LTLIBRARIES = tests/libsupport.la
tests_libsupport_la_SOURCES = $(libwhet_la_SOURCES) tests/support/support.c tests/support/support.h \
	tests/support/operator_cases.c tests/support/operator_cases.h tests/support/operator_probe.c tests/support/operator_probe.h
tests_libsupport_la_LIBADD = $(libwhet_la_LIBADD) $(CMOCKA_LIBS)
LDADD = tests/libsupport.la $(DNNL_RPATH)

c_tests += \
	tests/backend/test_check \
	tests/backend/test_cpu \
	tests/backend/test_debug \
	tests/backend/test_epilogues \
	tests/backend/test_fp16 \
	tests/backend/test_operators \
	tests/backend/test_rewrites \
	tests/robustness/test_faults \
	tests/robustness/test_host \
	tests/robustness/test_limits \
	tests/robustness/test_misuse \
	tests/unit/test_backbones \
	tests/unit/test_data \
	tests/unit/test_detection \
	tests/unit/test_finetune \
	tests/unit/test_formats \
	tests/unit/test_frames \
	tests/unit/test_quantize \
	tests/unit/test_graph \
	tests/unit/test_inspection \
	tests/unit/test_layouts \
	tests/unit/test_loader \
	tests/unit/test_model \
	tests/unit/test_onnx \
	tests/unit/test_parallel \
	tests/unit/test_passes \
	tests/unit/test_predictor \
	tests/unit/test_regression \
	tests/unit/test_sampling \
	tests/unit/test_tasks \
	tests/unit/test_threads \
	tests/unit/test_trainer \
	tests/unit/test_transformers

check_PROGRAMS += tests/sweep/sweep
tests_sweep_sweep_SOURCES = tests/sweep/convolutions.c tests/sweep/draw.c tests/sweep/main.c \
	tests/sweep/models.c tests/sweep/sweep.h

tests_backend_test_rewrites_LDFLAGS = \
	$(addprefix -Wl$(comma)--wrap=,wh_recompute wh_rematerialise wh_concat_in_place)

faulty_memory = malloc calloc aligned_alloc realloc reallocarray vasprintf open_memstream \
	pthread_create free
faulty_calls = $(faulty_memory) \
	open fstat pread opendir readdir fopen fwrite fflush fsync fclose mkdir rename json_loadb
tests_robustness_test_faults_SOURCES = tests/robustness/test_faults.c tests/support/faults.c \
	tests/support/faults.h tests/support/faulty_memory.c
tests_robustness_test_faults_LDFLAGS = -export-dynamic $(addprefix -Wl$(comma)--wrap=,$(faulty_calls))

# A locale with decimal commas. Where it cannot be made, its test says so.
check_DATA = tests/locales/de_DE/LC_NUMERIC
tests/locales/de_DE/LC_NUMERIC:
	-$(AM_V_GEN)$(MKDIR_P) tests/locales && localedef -i de_DE -f ISO-8859-1 tests/locales/de_DE

if HAVE_CUDA
c_tests += tests/backend/test_cuda
tests_backend_test_cuda_SOURCES = tests/backend/test_cuda.c
tests_backend_test_cuda_LDADD = lib/backend_cuda/jit/compiler.lo lib/backend_cuda/region/source.lo \
	lib/backend_cuda/device/libraries.lo $(LDADD) $(CUDA_LDFLAGS) -lcudart_static -lrt

# A driver for machines without a GPU, as libcuda.so.1.
check_LTLIBRARIES += tests/support/mock/libcuda.la
tests_support_mock_libcuda_la_SOURCES = tests/support/mock/driver.c tests/support/mock/idle.c \
	tests/support/mock/libraries.c
tests_support_mock_libcuda_la_LDFLAGS = -shared -version-info 1 -rpath $(pkglibdir)

# test_faults's copy of the module.
check_LTLIBRARIES += tests/whet_cuda.la
tests_whet_cuda_la_SOURCES = tests/support/faulty_memory.c
tests_whet_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) -DFAULT_KIND=FAULT_MODULE_MEMORY
tests_whet_cuda_la_LIBADD = $(whet_cuda_la_OBJECTS) $(whet_cuda_la_LIBADD)
tests_whet_cuda_la_DEPENDENCIES = $(whet_cuda_la_OBJECTS)
tests_whet_cuda_la_LDFLAGS = -module -avoid-version -shared -rpath $(pkglibdir) \
	-export-symbols-regex '^whet_cuda_backend$$' $(addprefix -Wl$(comma)--wrap=,$(faulty_memory))
endif
endif

EXTRA_DIST += $(shell_tests) tests/support/support.sh tests/consumer tests/fixtures \
	$(wildcard $(srcdir)/tests/parity/*.py) tests/parity/requirements.txt

.PHONY: check-parity
check-parity: all
	$(AM_TESTS_ENVIRONMENT) WHET_BUILD_DIR='$(abs_builddir)' $(PYTHON) -m pytest -rsP $(srcdir)/tests/parity
