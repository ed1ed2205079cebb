/* An open device: its backend, settings, memory account and shared constants. */
#ifndef WH_RUNTIME_DEVICE_H
#define WH_RUNTIME_DEVICE_H

#include "backend.h"

#include <pthread.h>

#define WH_CONSTANT_BUCKETS 1024

struct whet_device {
    atomic_int references;
    char name[24];
    const wh_backend *backend;
    void *state;
    wh_device_info info;
    wh_host host;
    whet_device_options options; /* with no strings: the copy below is the device's own */
    char *cache_directory;       /* NULL: no disk cache */
    atomic_size_t used_bytes;
    atomic_size_t peak_bytes;

    /* Recursive. Held to compile, free or capture a program, and so over `constants` too. */
    pthread_mutex_t lock;
    struct wh_shared_constant *constants[WH_CONSTANT_BUCKETS];
};

whet_device *wh_device_retain(whet_device *device);

/* What the device's precision setting comes to for one kind of program. */
whet_precision wh_device_precision(const whet_device *device, bool training);
const char *wh_precision_name(whet_precision precision);

void wh_log(whet_device *device, whet_log_level level, const char *format, ...) WH_PRINTF(3, 4);

/* Device memory, counted against the caller's limit. Releasing accepts NULL. */
whet_status wh_device_allocate(whet_device *device, size_t size, void **memory);
void wh_device_release(whet_device *device, void *memory, size_t size);

static inline intptr_t wh_device_enter(whet_device *device)
{
    return device->backend->enter(device->state);
}

/* Passes on the status of the work that was done since entering. */
static inline whet_status wh_device_leave(whet_device *device, intptr_t saved, whet_status status)
{
    device->backend->leave(device->state, saved);
    return status;
}

/* In disk_cache.c. */
void *wh_cache_load(whet_device *device, const char *key, size_t *size);
void wh_cache_store(whet_device *device, const char *key, const void *data, size_t size);

/* In module.c. `directory` may be NULL. */
whet_status wh_load_cuda_backend(const char *directory, const wh_backend **backend);

/* In self_test.c: runs a small convolution whose answer is known. */
whet_status wh_self_test(whet_device *device);

#endif
