/* The backend table. Nothing else above the backends knows their names. */
#include "runtime/backends.h"

#include "backend_cpu/backends.h"
#include "core/os/library.h"
#include "runtime/module.h"

#include <ctype.h>
#include <stdio.h>

static const wh_module cuda_module = {
    .title = "CUDA",
    .file = "whet_cuda.so",
    .entry = WH_MODULE_ENTRY,
    .driver = "libcuda.so.1",
    .no_driver = "no NVIDIA driver was found",
#ifdef HAVE_CUDA
    .if_missing = "install it there, or set the module directory",
#else
    .if_missing = "this whet was built without it; install the CUDA toolkit and cuDNN 9, and build "
                  "again",
#endif
    .if_unfit = "the driver must fit the toolkit that whet was built with",
};

typedef struct backend_row {
    const char *name;
    const wh_backend *built_in;
    const wh_module *module; /* for GPUs, which are named NAME or NAME:INDEX */
} backend_row;

static const backend_row rows[] = {
    {"cuda", .module = &cuda_module},
    {"cpu", .built_in = &wh_cpu_backend},
    {"ref", .built_in = &wh_ref_backend},
};

/* The GPUs that "auto" tries, and that lists show. */
static const backend_row *const gpus = &rows[0];

static bool matches(const backend_row *row, const char *name, int *index)
{
    size_t length = strlen(row->name);
    if (strncmp(name, row->name, length) != 0)
        return false;
    if (!row->module || name[length] != ':' || !isdigit((unsigned char)name[length + 1]))
        return name[length] == '\0';
    char *end;
    long number = strtol(name + length + 1, &end, 10);
    *index = (int)number;
    return *end == '\0' && number <= INT16_MAX;
}

whet_status wh_find_backend(const char *name, const char *module_directory,
                            const wh_backend **backend, int *index)
{
    for (const backend_row *row = rows; row < rows + WH_COUNT(rows); row++) {
        if (!matches(row, name, index))
            continue;
        const void *table = row->built_in;
        if (row->module)
            WH_TRY(wh_load_module(row->module, module_directory, &table));
        *backend = table;
        return WHET_OK;
    }
    return WH_FAIL(WHET_INVALID_ARGUMENT,
                   "there is no device '%s'; use auto, cpu, cuda, cuda:N or ref", name);
}

bool wh_names_gpu(const char *list)
{
    return strncmp(list, gpus->name, strlen(gpus->name)) == 0;
}

void wh_name_gpu(char name[WH_DEVICE_NAME_SIZE], int index)
{
    if (index < 0)
        snprintf(name, WH_DEVICE_NAME_SIZE, "%s", gpus->name);
    else
        snprintf(name, WH_DEVICE_NAME_SIZE, "%s:%d", gpus->name, index);
}

bool wh_has_gpu_driver(void)
{
    return wh_library_exists(gpus->module->driver);
}
