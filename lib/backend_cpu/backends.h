/* The two backends that run on the host. */
#ifndef WH_BACKEND_CPU_BACKENDS_H
#define WH_BACKEND_CPU_BACKENDS_H

#include "backend.h"

extern const wh_backend wh_cpu_backend; /* vector kernels */
extern const wh_backend wh_ref_backend; /* the readable oracle */

#endif
