/* Opening one device by name, and keeping its settings and memory account. */
#include "runtime/device.h"

#include "backend_cpu/backends.h"
#include "core/json.h"

#include <ctype.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

enum { MAX_THREADS = 1024, MAX_GPUS = 64 };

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
    pthread_mutex_lock(device->lock);
    intptr_t saved = wh_device_enter(device);
    device->backend->release(device->state, memory);
    wh_device_leave(device, saved, WHET_OK);
    pthread_mutex_unlock(device->lock);
    atomic_fetch_sub(&device->used_bytes, size);
}

static whet_status find_backend(whet_device *device, const char *name, const char *module_directory,
                                int *index)
{
    if (strcmp(name, "cpu") == 0 || strcmp(name, "ref") == 0) {
        device->backend = name[0] == 'c' ? &wh_cpu_backend : &wh_ref_backend;
        snprintf(device->name, sizeof device->name, "%s", name);
        return WHET_OK;
    }
    bool is_cuda = strcmp(name, "cuda") == 0;
    if (strncmp(name, "cuda:", 5) == 0 && isdigit((unsigned char)name[5])) {
        char *end;
        long number = strtol(name + 5, &end, 10);
        is_cuda = *end == '\0' && number <= INT16_MAX;
        *index = (int)number;
    }

    WH_REQUIRE(is_cuda, "there is no device '%s'; use auto, cpu, cuda, cuda:N or ref", name);

    return wh_load_cuda_backend(module_directory, &device->backend);
}

static whet_status choose_cache_directory(whet_device *device, const char *given)
{
    const char *xdg = secure_getenv("XDG_CACHE_HOME");
    const char *home = secure_getenv("HOME");
    if (given ? !*given : !(xdg && *xdg) && !(home && *home))
        return WHET_OK;
    if (given)
        device->cache_directory = wh_format("%s", given);
    else
        device->cache_directory =
            xdg && *xdg ? wh_format("%s/whet", xdg) : wh_format("%s/.cache/whet", home);
    return device->cache_directory ? WHET_OK : WHET_OUT_OF_MEMORY;
}

int wh_available_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

static pthread_mutex_t gpu_locks[MAX_GPUS];

static void create_lock(pthread_mutex_t *lock)
{
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
}

static void create_gpu_locks(void)
{
    for (int i = 0; i < MAX_GPUS; i++)
        create_lock(&gpu_locks[i]);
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
    device->host = (wh_host){
        .device = device,
        .threads = options->threads ? options->threads : wh_available_cores(),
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
    WH_TRY(find_backend(device, name, options->module_directory, &index));
    WH_TRY(device->backend->open(&device->host, index, &device->state, &device->info));
    if (!device->info.host_memory) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, create_gpu_locks);
        device->lock = &gpu_locks[device->info.index % MAX_GPUS];
        snprintf(device->name, sizeof device->name, "cuda:%d", device->info.index);
    }
    if (options->layout != WHET_LAYOUT_AUTO)
        device->info.layout = options->layout;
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
    create_lock(&device->own_lock);
    device->lock = &device->own_lock;
    whet_status status = start(device, name, turn, options);
    if (status == WHET_OK)
        *out = device;
    else
        whet_device_free(device);
    return status;
}

static whet_status open_gpu(whet_device **out, int index, const whet_device_options *options)
{
    char name[24];
    snprintf(name, sizeof name, "cuda:%d", index);
    return open_named(out, name, -1, options);
}

static whet_status open_automatically(whet_device **out, int turn,
                                      const whet_device_options *options)
{
    char reason[WH_MESSAGE_SIZE] = "";
    whet_log_level level = WHET_LOG_INFO;
    for (int index = 0; index < MAX_GPUS; index++) {
        whet_status status =
            index == 0 ? open_named(out, "cuda", turn, options) : open_gpu(out, index, options);
        bool present = status == WHET_OK || status == WHET_OUT_OF_MEMORY;
        if (status == WHET_OK && (status = wh_self_test(*out)) == WHET_OK)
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
        pthread_mutex_lock(device->lock);
        device->backend->close(device->state);
        pthread_mutex_unlock(device->lock);
    }
    pthread_mutex_destroy(&device->own_lock);
    free(device->cache_directory);
    free(device);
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
         index < MAX_GPUS && list_device(&list, open_gpu(&device, index, &known), &device);)
        index++;
    list_device(&list, open_named(&device, "cpu", -1, &known), &device);
    list_device(&list, open_named(&device, "ref", -1, &known), &device);
    return wh_json_finish(json, list);
}
