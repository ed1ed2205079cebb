# whet's checks for its dependencies.

# WHET_REQUIRE(PREFIX, MODULES, DEBIAN-PACKAGES)
AC_DEFUN([WHET_REQUIRE],
  [PKG_CHECK_MODULES([$1], [$2], [],
     [AC_MSG_ERROR([whet needs $2: install $3, or run ./bootstrap build])])])

# Sets DNNL_CPPFLAGS, DNNL_RPATH and HAVE_DNNL. The library is loaded at run time, and not linked.
AC_DEFUN([WHET_CHECK_DNNL], [
  AC_ARG_WITH([dnnl],
    [AS_HELP_STRING([--with-dnnl@<:@=DIR@:>@], [use oneDNN 2.6 or 3.x, from DIR (default: if found)])],
    [], [with_dnnl=check])
  have_dnnl=no
  dnnl_summary="no: install libdnnl-dev"
  AS_CASE([$with_dnnl],
    [yes|no|check], [DNNL_LIBS=-ldnnl],
    [DNNL_CPPFLAGS="-isystem $with_dnnl/include"
     DNNL_RPATH="-Wl,-rpath,$with_dnnl/lib"
     DNNL_LIBS="-L$with_dnnl/lib $DNNL_RPATH -ldnnl"])
  AS_IF([test "x$with_dnnl" != xno], [
    whet_save_CPPFLAGS=$CPPFLAGS
    whet_save_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $DNNL_CPPFLAGS"
    LIBS="$DNNL_LIBS $LIBS"
    AC_MSG_CHECKING([for oneDNN 2.6 or later])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <dnnl.h>
#if DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR < 206
#error too old
#endif]], [[return !dnnl_version();]])], [have_dnnl=yes])
    AC_MSG_RESULT([$have_dnnl])
    CPPFLAGS=$whet_save_CPPFLAGS
    LIBS=$whet_save_LIBS])
  AS_IF([test $have_dnnl = yes],
    [dnnl_summary=yes
     AC_DEFINE([HAVE_DNNL], [1], [The cpu backend uses oneDNN.])],
    [AS_CASE([$with_dnnl], [no|check], [], [AC_MSG_ERROR([oneDNN 2.6 or later was not found])])
     DNNL_CPPFLAGS=
     DNNL_RPATH=])
  AC_SUBST([DNNL_CPPFLAGS])
  AC_SUBST([DNNL_RPATH])
  AM_CONDITIONAL([HAVE_DNNL], [test $have_dnnl = yes])
])

# Sets NVCC, BIN2C, NVCC_ARCH_FLAGS, CUDA_CPPFLAGS, CUDA_LDFLAGS and HAVE_CUDA.
AC_DEFUN([WHET_CHECK_CUDA], [
  AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [build the CUDA module, with the toolkit in DIR (default: if found)])],
    [], [with_cuda=check])
  AC_ARG_WITH([cuda-arch],
    [AS_HELP_STRING([--with-cuda-arch=LIST], [GPUs to build kernels for, such as 80,90 (default: sm_75 and later)])])
  AC_ARG_VAR([NVCC], [the CUDA compiler])
  AC_ARG_VAR([NVCCFLAGS], [flags for the CUDA compiler, such as -ccbin g++-12])
  have_cuda=no
  cuda_summary="no: install the CUDA 12 or 13 toolkit (cuda-toolkit) and cuDNN 9 (cudnn9)"
  AS_CASE([$with_cuda],
    [no], [NVCC= cuda_summary="no: --without-cuda"],
    [yes|check], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:${CUDA_HOME:-/usr/local/cuda}/bin])],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])])
  nccl_summary="no: it needs CUDA, and libnccl-dev 2.14 or later"
  AS_IF([test -n "$NVCC"], [
    cuda_root=`dirname "$NVCC"`
    cuda_root=`dirname "$cuda_root"`
    AC_PATH_PROG([BIN2C], [bin2c], [], [$cuda_root/bin:$PATH])
    AS_IF([test "$cuda_root" != /usr], [CUDA_CPPFLAGS="-isystem $cuda_root/include"])
    for whet_directory in "$cuda_root/lib64" "$cuda_root/lib"; do
      AS_IF([test -z "$CUDA_LDFLAGS" && test -f "$whet_directory/libnvrtc.so"],
        [CUDA_LDFLAGS="-L$whet_directory -L$whet_directory/stubs -Wl,-rpath,$whet_directory"])
    done
    whet_save_CPPFLAGS=$CPPFLAGS
    whet_save_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
    LIBS="$CUDA_LDFLAGS -lcudnn -lcublasLt -lnvrtc -lcuda $LIBS"
    AC_MSG_CHECKING([for CUDA 12 or later with cuDNN 9])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>
#if CUDA_VERSION < 12000 || CUDNN_MAJOR != 9
#error wrong version
#endif]], [[return cuInit(0) + !cudnnGetVersion();]])], [test -n "$BIN2C" && have_cuda=yes])
    AC_MSG_RESULT([$have_cuda])
    AC_CHECK_DECL([ncclCommFinalize], [nccl_summary=yes
      AC_DEFINE([HAVE_NCCL], [1], [NCCL's header is at hand; its library is loaded when needed.])],
      [], [[#include <nccl.h>]])
    CPPFLAGS=$whet_save_CPPFLAGS
    LIBS=$whet_save_LIBS])
  AS_IF([test $have_cuda = yes], [
    # Machine code runs on later GPUs of its own major version, and the PTX serves all after the last.
    # A Jetson runs only its own machine code: Orin's is 87, and Thor's 101 or, from CUDA 13, 110.
    cuda_architectures=`echo "$with_cuda_arch" | $SED 's/sm_//g; s/,/ /g'`
    AS_IF([test -z "$cuda_architectures"], [
      for whet_architecture in 75 80 87 90 100 101 110 120; do
        AS_IF(["$NVCC" --list-gpu-code | grep -qx "sm_$whet_architecture"],
          [cuda_architectures="${cuda_architectures:+$cuda_architectures }$whet_architecture"])
      done])
    for whet_architecture in $cuda_architectures; do
      NVCC_ARCH_FLAGS="$NVCC_ARCH_FLAGS -gencode=arch=compute_$whet_architecture,code=sm_$whet_architecture"
    done
    NVCC_ARCH_FLAGS="$NVCC_ARCH_FLAGS -gencode=arch=compute_$whet_architecture,code=compute_$whet_architecture"
    cuda_summary="yes, for sm $cuda_architectures"
    AC_DEFINE([HAVE_CUDA], [1], [The CUDA module is built.])],
    [AS_CASE([$with_cuda], [no|check], [], [AC_MSG_ERROR([CUDA 12 or later with cuDNN 9 was not found])])])
  AC_SUBST([NVCC_ARCH_FLAGS])
  AC_SUBST([CUDA_CPPFLAGS])
  AC_SUBST([CUDA_LDFLAGS])
  AM_CONDITIONAL([HAVE_CUDA], [test $have_cuda = yes])
])
