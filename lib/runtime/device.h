/* An open device: its backend, settings, memory account and shared constants. */
#ifndef WH_RUNTIME_DEVICE_H
#define WH_RUNTIME_DEVICE_H

#include "backend.h"
#include "core/os/thread.h"
#include "core/thread_pool.h"
#include "runtime/peers.h"

#define WH_CONSTANT_BUCKETS 1024

struct whet_device {
    atomic_int references;
    char name[24];
    const wh_backend *backend;
    void *state;
    wh_device_info info;
    wh_host host;
    wh_thread_pool pool;
    whet_device_options options; /* with no strings: the copy below is the device's own */
    char *cache_directory;       /* NULL: no disk cache */
    /* Tests change these two, to reach every path with small shapes. */
    const char *forced_algorithm; /* as in wh_tuning */
    double rematerialise_from;    /* bytes of a step's convolution results */
    atomic_size_t used_bytes;
    atomic_size_t peak_bytes;

    /* Recursive. Held to compile, free or capture a program, and so over `constants` too. All
     * handles of one GPU share one. */
    wh_mutex *lock;
    wh_mutex own_lock;
    struct wh_shared_constant *constants[WH_CONSTANT_BUCKETS];

    /* A comma list is its first device, with the others here. */
    char *list_name;
    WH_LIST(whet_device *) others;
    wh_peers peers; /* the other processes */
    const wh_mpi_module *mpi;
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

/* A failure's status, or WHET_DEVICE_LOST where that is what lies behind it. */
whet_status wh_device_diagnose(whet_device *device, whet_status status);

/* Passes on the status of the work that was done since entering. */
static inline whet_status wh_device_leave(whet_device *device, intptr_t saved, whet_status status)
{
    if (status != WHET_OK)
        status = wh_device_diagnose(device, status);
    device->backend->leave(device->state, saved);
    return status;
}

/* Opens one device, or "auto". `turn` is this process's among those of its machine, or -1. */
whet_status wh_device_open_one(whet_device **out, const char *name, int turn,
                               const whet_device_options *options);

/* In replicas.c: lets go of a device's others, and of the other processes. */
void wh_device_release_replicas(whet_device *device);

static inline int wh_replica_count(const whet_device *device)
{
    return device->peers.calls.ranks + (int)device->others.count;
}

/* In fork.c. Neither CUDA nor a thread pool survives a fork, so in the child of a process that had
 * opened a device, work is refused, and freeing leaves alone all that belongs to one. */
whet_status wh_claim_process(void);
bool wh_is_forked(void);
whet_status wh_refuse_if_forked(void);

/* In disk_cache.c. */
void *wh_cache_load(whet_device *device, const char *key, size_t *size);
void wh_cache_store(whet_device *device, const char *key, const void *data, size_t size);

/* In self_test.c: runs a small program whose answer is known. A convolution in it may load a
 * vendor's library. */
whet_status wh_self_test(whet_device *device, bool convolves);

#endif
