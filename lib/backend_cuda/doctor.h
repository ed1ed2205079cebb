/* The backend's functions for the doctor. */
#ifndef WH_BACKEND_CUDA_DOCTOR_H
#define WH_BACKEND_CUDA_DOCTOR_H

#include "backend.h"

void wh_gpu_libraries(void *device, wh_take_library take, void *user);
whet_status wh_gpu_copy_to_peer(void *device, const void *from, void *peer, void *to, size_t size,
                                bool *direct);

#endif
