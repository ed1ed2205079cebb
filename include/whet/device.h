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

typedef struct whet_device_options {
    size_t struct_size;
    whet_precision precision;
    whet_layout layout;
    int threads;         /* for CPU kernels and image loading; 0: one per available core */
    bool deterministic;  /* fixed, untimed kernel choices that give the same bits on every run */
    size_t memory_limit; /* bytes of tensor memory on the device; 0: no limit */
    /* Where tuning results and compiled kernels are kept.
     * NULL: $XDG_CACHE_HOME/whet or ~/.cache/whet. Empty: nowhere. */
    const char *cache_directory;
    /* The directory of the CUDA module. NULL: beside the library, then where it was installed. */
    const char *module_directory;
    whet_log_callback log;
    void *log_user;
} whet_device_options;

WHET_API void whet_device_options_init(whet_device_options *options, size_t size);

/* Opens "cpu", "cuda", "cuda:N", "ref" (the slow reference) or "auto" (also NULL): the first GPU
 * that passes a self-test, else the CPU. Only "auto" falls back, and it logs why. */
WHET_API whet_status whet_device_open(whet_device **out, const char *name,
                                      const whet_device_options *options);

WHET_API void whet_device_free(whet_device *device);

/* The name that would open this device again, such as "cuda:0". */
WHET_API const char *whet_device_name(const whet_device *device);

/* A JSON array with one {"name", "description"} per usable device. Free with whet_text_free. */
WHET_API whet_status whet_device_list(char **json, const whet_device_options *options);

WHET_END

#endif
