AC_PREREQ([2.69])
AC_INIT([whet], [0.2.0])
AC_CONFIG_SRCDIR([include/whet/whet.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# The CPU's loops count on the vectoriser.
: "${CFLAGS=-O3 -g}"
AC_PROG_CC
AC_PROG_CXX
AC_PROG_SED
AM_PROG_AR
AC_SYS_LARGEFILE
# Position-independent objects serve both libraries, so each file is compiled once.
LT_INIT([pic-only])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AC_OPENMP
AS_IF([test "x$ac_cv_prog_c_openmp" = xunsupported],
      [AC_MSG_ERROR([whet needs a compiler with OpenMP (for clang, the package libomp-dev)])])

WHET_REQUIRE([JANSSON], [jansson >= 2.11], [libjansson-dev])
WHET_REQUIRE([IMAGE], [libjpeg >= 2.0.6 libpng >= 1.6.32 libtiff-4 >= 4.5 libwebp libwebpdemux],
             [libjpeg-dev (libjpeg-turbo), libpng-dev, libtiff-dev and libwebp-dev])
# libtiff may need LERC, which is C++, and Debian's libtiff-4.pc leaves out that language's library.
AC_SUBST([TIFF_STATIC_LIBS],
         [`$PKG_CONFIG --static --libs libtiff-4 | $SED 's/-lLerc/& -lstdc++/g'`])
WHET_REQUIRE([STB], [stb], [libstb-dev])
WHET_REQUIRE([UTF8PROC], [libutf8proc >= 2.3], [libutf8proc-dev])
WHET_REQUIRE([MARKUP], [expat >= 2.4 yaml-0.1], [libexpat1-dev and libyaml-dev])
WHET_REQUIRE([CURL], [libcurl >= 7.66], [libcurl4-openssl-dev])
WHET_REQUIRE([CRYPTO], [libcrypto >= 1.1], [libssl-dev])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
WHET_CHECK_DNNL
WHET_CHECK_CUDA

AC_ARG_WITH([mpi], [AS_HELP_STRING([--without-mpi], [do not build the MPI module (default: if found)])])
have_mpi=no
AS_IF([test "x$with_mpi" != xno], [PKG_CHECK_MODULES([MPI], [mpi-c], [have_mpi=yes],
  [PKG_CHECK_MODULES([MPI], [ompi-c], [have_mpi=yes],
    [AS_IF([test "x$with_mpi" = xyes], [AC_MSG_ERROR([MPI was not found; set MPI_CFLAGS and MPI_LIBS])])])])])
AM_CONDITIONAL([HAVE_MPI], [test "$have_mpi" = yes])
AS_IF([test "$have_mpi" = yes], [mpi_summary=yes], [mpi_summary="no: install libopenmpi-dev"])

# Other people's headers are not held to whet's warnings.
AC_SUBST([DEPENDENCY_CPPFLAGS],
         [`echo " $JANSSON_CFLAGS $IMAGE_CFLAGS $STB_CFLAGS $UTF8PROC_CFLAGS $MARKUP_CFLAGS $CURL_CFLAGS $CRYPTO_CFLAGS $CMOCKA_CFLAGS $MPI_CFLAGS" | $SED 's/ -I/ -isystem /g'`])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNING_FLAGS="-Wall -Wextra -Wshadow -Wno-unused-parameter"
AS_IF([test "x$enable_werror" = xyes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])

AC_ARG_VAR([PYTHON], [a Python with the packages of tests/parity/requirements.txt, for make check-parity])
: "${PYTHON=python3}"

AC_SUBST([LOADER_DIRECTORIES], [$sys_lib_dlsearch_path_spec])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_IF([test "$have_cmocka" = yes], [tests_summary=yes], [tests_summary="no: install libcmocka-dev"])
cat <<SUMMARY

whet $PACKAGE_VERSION, to be installed in $prefix
  oneDNN (grouped layers):   $dnnl_summary
  CUDA:                      $cuda_summary
  NCCL (GPU to GPU):         $nccl_summary
  MPI (several processes):   $mpi_summary
  tests:                     $tests_summary
SUMMARY
