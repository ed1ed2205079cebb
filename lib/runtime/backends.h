/* The backend table: which backend a device's name stands for. */
#ifndef WH_RUNTIME_BACKENDS_H
#define WH_RUNTIME_BACKENDS_H

#include "backend.h"

enum { WH_MAX_GPUS = 64, WH_DEVICE_NAME_SIZE = 24 };

/* Finds the backend, and loads it if it is a module. A GPU's name with a number also sets `index`.
 * `module_directory` may be NULL. */
whet_status wh_find_backend(const char *name, const char *module_directory,
                            const wh_backend **backend, int *index);

/* Whether a list of devices starts with a GPU. */
bool wh_names_gpu(const char *list);

/* A GPU's name. An index of -1 leaves the choice to the backend. */
void wh_name_gpu(char name[WH_DEVICE_NAME_SIZE], int index);

bool wh_has_gpu_driver(void);

#endif
