/* Devices: where models run, with the settings that they run under. */
#ifndef WHET_DEVICE_H
#define WHET_DEVICE_H

#include <whet/tensor.h>

WHET_BEGIN

typedef struct whet_device whet_device;

typedef enum whet_precision {
    WHET_PRECISION_AUTO = 0, /* GPU: fp16. CPU: f32, or bf16 for training where it is native */
    WHET_PRECISION_F32 = 1,
    WHET_PRECISION_TF32 = 2,
    WHET_PRECISION_FP16 = 3,
    WHET_PRECISION_BF16 = 4
} whet_precision;

typedef enum whet_log_level {
    WHET_LOG_WARNING = 0,
    WHET_LOG_INFO = 1,
    WHET_LOG_DEBUG = 2
} whet_log_level;

/* Called on whichever thread is inside whet. It must not call whet. */
typedef void (*whet_log_callback)(void *user, whet_log_level level, const char *message);

/* Where replicas add up their gradients. */
typedef enum whet_reduce_path {
    WHET_REDUCE_PATH_AUTO = 0,   /* the devices if a test pattern comes through, else the host */
    WHET_REDUCE_PATH_DEVICE = 1, /* NCCL, or direct copies between replicas that share a device */
    WHET_REDUCE_PATH_HOST = 2    /* through pinned memory, with no need for peer access */
} whet_reduce_path;

/* A program's own way for its processes to talk. Every rank makes the same calls in the same order,
 * one at a time. A call must return within `timeout` seconds; after a failure no more are made. */
typedef struct whet_collectives {
    size_t struct_size;
    int rank;
    int ranks;
    void *user;
    /* Gives every rank the `size` bytes of each, in order of rank. */
    whet_status (*all_gather)(void *user, const void *own, void *all, size_t size, double timeout);
    /* Replaces the values with their sums over all ranks: the same bits on each. */
    whet_status (*all_reduce)(void *user, float *values, size_t count, double timeout);
    /* Optional: why a call failed, naming the rank at fault. */
    const char *(*last_error)(void *user);
    /* Optional: this rank has failed, so the others need not wait for it. */
    void (*give_up)(void *user, const char *reason);
    bool any_thread; /* calls may come from a thread of whet's, and so overlap the backward pass */
} whet_collectives;

WHET_API void whet_collectives_init(whet_collectives *collectives, size_t size);

typedef struct whet_device_options {
    size_t struct_size;
    whet_precision precision;
    whet_layout layout;
    int threads;         /* for CPU kernels and image loading; 0: whet_default_threads() */
    bool deterministic;  /* fixed, untimed kernel choices that give the same bits on every run */
    size_t memory_limit; /* bytes of tensor memory on the device; 0: no limit */
    /* Where tuning results and compiled kernels are kept.
     * NULL: $XDG_CACHE_HOME/whet or ~/.cache/whet. Empty: nowhere. */
    const char *cache_directory;
    /* The directory of the CUDA and MPI modules. NULL: beside the library, then where it was
     * installed. */
    const char *module_directory;
    whet_log_callback log;
    void *log_user;

    whet_reduce_path reduce;
    double timeout; /* the longest wait for another replica, in seconds; 0 for 300 */
    /* Either of these makes the process one rank of several, all of which must then open their
     * device, train and evaluate together. If MPI has not been started, the device starts it, and
     * ends it when it is freed. */
    const whet_collectives *collectives;
    bool mpi;
    const void *mpi_communicator; /* the address of an MPI_Comm; NULL for MPI_COMM_WORLD */

    int capability_limit; /* 75, say, keeps whet's kernels to what sm_75 has; 0: no limit */
    /* Slow. Waits after every kernel, so that a fault names its node; fails a kernel that writes
     * beside its buffers; and logs a warning for each run's first result that is not finite. */
    bool debug;
    /* Time the GPU's kernels against each other for a short fine-tune or evaluation too. That pays
     * where many alike share the cache. */
    bool always_tune;
} whet_device_options;

WHET_API void whet_device_options_init(whet_device_options *options, size_t size);

/* Opens "cpu", "cuda", "cuda:N", "ref" (the slow reference) or "auto" (also NULL): the first GPU
 * that passes a self-test, else the CPU. Only "auto" falls back, and it logs why. A comma list,
 * such as "cuda:0,cuda:1", trains a replica on each, and predicts on the first. Ranks on one
 * machine take its GPUs in turn for "cuda" and "auto". */
WHET_API whet_status whet_device_open(whet_device **out, const char *name,
                                      const whet_device_options *options);

WHET_API void whet_device_free(whet_device *device);

/* The cores that this process may run on, but no more than its container's CPU quota or
 * OMP_NUM_THREADS. */
WHET_API int whet_default_threads(void);

/* The name that would open this device again, such as "cuda:0". */
WHET_API const char *whet_device_name(const whet_device *device);

/* This process's place among several, from 0. */
WHET_API int whet_device_rank(const whet_device *device);

/* A JSON array with one {"name", "description"} per usable device. Free with whet_text_free. */
WHET_API whet_status whet_device_list(char **json, const whet_device_options *options);

WHET_END

#endif
