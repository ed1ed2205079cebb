/* Compiling kernels with NVRTC. None of this needs a GPU. */
#ifndef WH_BACKEND_CUDA_JIT_COMPILER_H
#define WH_BACKEND_CUDA_JIT_COMPILER_H

#include "core/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WH_REMEDY_SIZE = 160 };

/* Whether NVRTC, which must have been loaded, can compile for sm_<architecture>. If not, `remedy`
 * says what to install. */
bool wh_compiler_knows(int architecture, char remedy[WH_REMEDY_SIZE]);

/* What a cached image depends on besides its definitions: the kernels' text, and the toolkit that
 * whet was built with. */
uint64_t wh_compiler_hash(void);

/* Gives machine code for sm_<architecture>, for the caller to free. The source is the files of
 * kernels/, behind definitions that pick one kernel and its tile shape. */
whet_status wh_compile_kernel(const char *definitions, int architecture, void **image,
                              size_t *size);

#endif
