/* The two backends that run on the host. */
#ifndef WH_BACKEND_CPU_BACKENDS_H
#define WH_BACKEND_CPU_BACKENDS_H

#include "backend.h"

extern const wh_backend wh_cpu_backend; /* oneDNN and fused loops */
extern const wh_backend wh_ref_backend; /* the readable oracle */

void wh_cpu_libraries(wh_take_library take, void *user);

#endif
