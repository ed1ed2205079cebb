/* Opening one device by name, and keeping its settings and memory account. */
#include "runtime/device.h"

#include "core/json.h"
#include "core/os/cores.h"
#include "core/os/process.h"
#include "runtime/backends.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_THREADS = 1024 };

void whet_device_options_init(whet_device_options *options, size_t size)
{
    wh_sized_write(options, size, &(whet_device_options){0}, sizeof *options);
}

const char *wh_precision_name(whet_precision precision)
{
    static const char *const names[] = {"auto", "f32", "tf32", "fp16", "bf16"};
    return names[precision];
}

whet_precision wh_device_precision(const whet_device *device, bool training)
{
    if (device->options.precision != WHET_PRECISION_AUTO)
        return device->options.precision;
    return training ? device->info.training_precision : device->info.inference_precision;
}

void wh_log(whet_device *device, whet_log_level level, const char *format, ...)
{
    if (!device->options.log)
        return;
    char message[WH_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    device->options.log(device->options.log_user, level, message);
}

/* Libraries report a lost device in words of their own, or as having no kernel to offer. */
whet_status wh_device_diagnose(whet_device *device, whet_status status)
{
    if (status != WHET_DEVICE_LOST &&
        (!device->backend->health || device->backend->health(device->state) == WHET_OK))
        return status;
    static const char remedy[] = "free its handles, and use the device cpu or start a new process";
    if (!strstr(whet_last_error(), remedy))
        wh_set_error("%s; %s is lost: %s%s", whet_last_error(), device->name, remedy,
                     device->options.debug ? "" : "; the debug option names the node at fault");
    return WHET_DEVICE_LOST;
}

whet_status wh_device_allocate(whet_device *device, size_t size, void **memory)
{
    *memory = NULL;
    WH_TRY(wh_refuse_if_forked());
    size_t limit = device->options.memory_limit;
    size_t before = atomic_fetch_add(&device->used_bytes, size);
    whet_status status;
    if (limit && before + size > limit) {
        status = WH_FAIL(WHET_OUT_OF_MEMORY,
                         "%s needs %zu more bytes, and %zu are free under its memory limit; use a "
                         "smaller batch or size",
                         device->name, size, limit - WH_MIN(before, limit));
    } else {
        intptr_t saved = wh_device_enter(device);
        status = wh_device_leave(device, saved,
                                 device->backend->allocate(device->state, WH_MAX(size, 1), memory));
    }
    if (status != WHET_OK) {
        atomic_fetch_sub(&device->used_bytes, size);
        return status;
    }
    size_t peak = atomic_load(&device->peak_bytes);
    while (peak < before + size &&
           !atomic_compare_exchange_weak(&device->peak_bytes, &peak, before + size))
        continue;
    return WHET_OK;
}

void wh_device_release(whet_device *device, void *memory, size_t size)
{
    if (!memory || wh_is_forked())
        return;
    /* Freeing waits for the whole GPU, which must not happen while another thread captures. */
    wh_mutex_lock(device->lock);
    intptr_t saved = wh_device_enter(device);
    device->backend->release(device->state, memory);
    wh_device_leave(device, saved, WHET_OK);
    wh_mutex_unlock(device->lock);
    atomic_fetch_sub(&device->used_bytes, size);
}

static whet_status choose_cache_directory(whet_device *device, const char *given)
{
    const char *xdg = wh_environment("XDG_CACHE_HOME");
    const char *home = wh_environment("HOME");
    if (given ? !*given : !(xdg && *xdg) && !(home && *home))
        return WHET_OK;
    if (given)
        device->cache_directory = wh_format("%s", given);
    else
        device->cache_directory =
            xdg && *xdg ? wh_format("%s/whet", xdg) : wh_format("%s/.cache/whet", home);
    return device->cache_directory ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static wh_mutex gpu_locks[WH_MAX_GPUS];

static void create_gpu_locks(void)
{
    for (int i = 0; i < WH_MAX_GPUS; i++)
        wh_mutex_init_recursive(&gpu_locks[i]);
}

static whet_status start(whet_device *device, const char *name, int turn,
                         const whet_device_options *options)
{
    device->options = *options;
    device->options.cache_directory = NULL;
    device->options.module_directory = NULL;
    device->options.collectives = NULL;
    device->options.mpi_communicator = NULL;
    device->rematerialise_from = 4.0 * (1 << 30);
    device->pool.threads = options->threads ? options->threads : wh_available_cores();
    device->host = (wh_host){
        .device = device,
        .threads = device->pool.threads,
        .pool = &device->pool,
        .deterministic = options->deterministic,
        .capability_limit = options->capability_limit,
        .set_error = wh_set_error,
        .log = wh_log,
        .allocate = wh_device_allocate,
        .release = wh_device_release,
        .cache_load = wh_cache_load,
        .cache_store = wh_cache_store,
    };
    int index = turn < 0 ? 0 : -1 - turn;
    WH_TRY(wh_peers_open(&device->peers, NULL, options->timeout));
    WH_TRY(choose_cache_directory(device, options->cache_directory));
    WH_TRY(wh_find_backend(name, options->module_directory, &device->backend, &index));
    snprintf(device->name, sizeof device->name, "%s", name);
    WH_TRY(device->backend->open(&device->host, index, &device->state, &device->info));
    if (!device->info.host_memory) {
        static wh_once once = WH_ONCE_INIT;
        wh_call_once(&once, create_gpu_locks);
        device->lock = &gpu_locks[device->info.index % WH_MAX_GPUS];
        wh_name_gpu(device->name, device->info.index);
    }
    if (options->layout != WHET_LAYOUT_AUTO && options->layout != device->info.layout) {
        device->info.layout = options->layout;
        device->info.integer_kernels = false;
    }
    if (options->precision != WHET_PRECISION_AUTO &&
        !(device->info.precisions >> options->precision & 1))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "%s (%s) cannot compute in %s; use the precision auto or f32", device->name,
                       device->info.description, wh_precision_name(options->precision));
    return WHET_OK;
}

static whet_status open_named(whet_device **out, const char *name, int turn,
                              const whet_device_options *options)
{
    whet_device *device;
    WH_TRY(wh_claim_process());
    WH_NEW(device, 1);
    atomic_init(&device->references, 1);
    wh_mutex_init_recursive(&device->own_lock);
    device->lock = &device->own_lock;
    whet_status status = start(device, name, turn, options);
    if (status == WHET_OK)
        *out = device;
    else
        whet_device_free(device);
    return status;
}

/* With an index of -1, the GPU is the one whose turn it is. */
static whet_status open_gpu(whet_device **out, int index, int turn,
                            const whet_device_options *options)
{
    char name[WH_DEVICE_NAME_SIZE];
    wh_name_gpu(name, index);
    return open_named(out, name, turn, options);
}

static whet_status open_automatically(whet_device **out, int turn,
                                      const whet_device_options *options)
{
    char reason[WH_MESSAGE_SIZE] = "";
    whet_log_level level = WHET_LOG_INFO;
    for (int index = 0; index < WH_MAX_GPUS; index++) {
        whet_status status =
            index == 0 ? open_gpu(out, -1, turn, options) : open_gpu(out, index, -1, options);
        bool present = status == WHET_OK || status == WHET_OUT_OF_MEMORY;
        if (status == WHET_OK && (status = wh_self_test(*out, false)) == WHET_OK)
            return status;
        if (present || index == 0)
            snprintf(reason, sizeof reason, "%s", whet_last_error());
        whet_device_free(*out);
        *out = NULL;
        if (!present)
            break;
        level = WHET_LOG_WARNING;
    }
    WH_TRY(open_named(out, "cpu", -1, options));
    wh_log(*out, level, "not using a GPU. %s", reason);
    return WHET_OK;
}

whet_status wh_device_open_one(whet_device **out, const char *name, int turn,
                               const whet_device_options *options)
{
    WH_REQUIRE((unsigned)options->precision <= WHET_PRECISION_BF16 &&
                   (unsigned)options->layout <= WHET_LAYOUT_CHANNELS_LAST,
               "the device options hold an unknown precision or layout");
    WH_REQUIRE(options->threads >= 0 && options->threads <= MAX_THREADS,
               "threads is %d; it must be from 1 to %d, or 0 for one per core", options->threads,
               MAX_THREADS);
    WH_TRY(strcmp(name, "auto") == 0 ? open_automatically(out, turn, options)
                                     : open_named(out, name, turn, options));
    wh_log(*out, WHET_LOG_INFO, "device %s: %s", (*out)->name, (*out)->info.description);
    return WHET_OK;
}

whet_device *wh_device_retain(whet_device *device)
{
    atomic_fetch_add(&device->references, 1);
    return device;
}

void whet_device_free(whet_device *device)
{
    if (!device || atomic_fetch_sub(&device->references, 1) != 1)
        return;
    wh_device_release_replicas(device);
    if (device->state && !wh_is_forked()) {
        wh_mutex_lock(device->lock);
        device->backend->close(device->state);
        wh_mutex_unlock(device->lock);
        wh_thread_pool_release(&device->pool);
    }
    wh_mutex_destroy(&device->own_lock);
    free(device->cache_directory);
    free(device);
}

int whet_default_threads(void)
{
    return wh_available_cores();
}

const char *whet_device_name(const whet_device *device)
{
    return !device ? "" : device->list_name ? device->list_name : device->name;
}

/* Lists and frees a device that may have failed to open. Returns whether it had opened. */
static bool list_device(json_t **list, whet_status status, whet_device **device)
{
    if (status != WHET_OK)
        return false;
    wh_json_append(list, json_pack("{ssss}", "name", (*device)->name, "description",
                                   (*device)->info.description));
    whet_device_free(*device);
    return true;
}

whet_status whet_device_list(char **json, const whet_device_options *options)
{
    WH_CLEAR_OUT(json);
    WH_READ_OPTIONS(whet_device_options, known, options);
    WH_TRY(wh_refuse_if_forked());
    known.precision = WHET_PRECISION_AUTO;
    json_t *list = json_array();
    whet_device *device = NULL;
    for (int index = 0;
         index < WH_MAX_GPUS && list_device(&list, open_gpu(&device, index, -1, &known), &device);)
        index++;
    list_device(&list, open_named(&device, "cpu", -1, &known), &device);
    list_device(&list, open_named(&device, "ref", -1, &known), &device);
    return wh_json_finish(json, list);
}
