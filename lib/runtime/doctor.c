/* whet_doctor: what this machine has, whether it fits together, and whether it computes right. */
#include "core/json.h"
#include "core/os/cores.h"
#include "core/random.h"
#include "runtime/backends.h"
#include "runtime/executor.h"
#include "runtime/module.h"

#include <stdio.h>
#include <whet/diagnose.h>

enum { PATTERN_WORDS = 1 << 18 };

typedef struct doctor {
    whet_device_options options;
    json_t *libraries;
    json_t *devices;
    json_t *peers;
    json_t *problems;
    json_t *notes;
    whet_device *gpus[WH_MAX_GPUS];
    int gpu_count;
    bool optional_libraries; /* those of the device in hand change only its speed */
} doctor;

/* A loader's message may quote a path that is not UTF-8, which JSON cannot hold. */
static json_t *last_error(void)
{
    return json_string(wh_json_can_hold(whet_last_error())
                           ? whet_last_error()
                           : "a file with an unreadable name could not be loaded");
}

static void take_library(void *user, const char *name, const char *version, const char *problem)
{
    doctor *work = user;
    bool listed = false;
    for (size_t i = 0; i < json_array_size(work->libraries); i++)
        listed |=
            strcmp(json_string_value(json_object_get(json_array_get(work->libraries, i), "name")),
                   name) == 0;
    if (!listed)
        wh_json_append(&work->libraries, json_pack("{ss ss?}", "name", name, "version", version));
    if (problem)
        wh_json_append(work->optional_libraries ? &work->notes : &work->problems,
                       json_sprintf("%s %s: %s", name, version ? version : "is missing", problem));
}

static json_t *test_one_way(doctor *work, const char *name, whet_precision precision,
                            whet_layout layout)
{
    const char *layout_name = layout == WHET_LAYOUT_PLAIN ? "nchw" : "nhwc";
    whet_device_options options = work->options;
    options.precision = precision;
    options.layout = layout;
    whet_device *device = NULL;
    whet_status status = wh_device_open_one(&device, name, -1, &options);
    if (status == WHET_OK)
        status = wh_self_test(device, true);
    if (status != WHET_OK) {
        wh_set_error("in %s and %s, %s; use another precision, layout or device",
                     wh_precision_name(precision), layout_name, whet_last_error());
        wh_json_append(&work->problems, last_error());
    }
    whet_device_free(device);
    return json_pack("{ss ss sb}", "precision", wh_precision_name(precision), "layout", layout_name,
                     "ok", status == WHET_OK);
}

static void examine(doctor *work, whet_device *device)
{
    json_t *tests = json_array();
    if (device->backend->libraries) {
        intptr_t saved = wh_device_enter(device);
        device->backend->libraries(device->state, take_library, work);
        wh_device_leave(device, saved, WHET_OK);
    }
    for (whet_precision precision = WHET_PRECISION_F32; precision <= WHET_PRECISION_BF16;
         precision++)
        for (whet_layout layout = WHET_LAYOUT_PLAIN; layout <= WHET_LAYOUT_CHANNELS_LAST; layout++)
            if (device->info.precisions >> precision & 1)
                wh_json_append(&tests, test_one_way(work, device->name, precision, layout));
    wh_json_append(&work->devices, json_pack("{ss ss so}", "name", device->name, "description",
                                             device->info.description, "tests", tests));
}

/* Having no GPU is no problem; having a driver that whet cannot use is one. */
static void open_gpus(doctor *work)
{
    whet_status status = WHET_OK;
    for (int index = 0; index < WH_MAX_GPUS && status != WHET_INVALID_ARGUMENT; index++) {
        char name[WH_DEVICE_NAME_SIZE];
        wh_name_gpu(name, index);
        status = wh_device_open_one(&work->gpus[work->gpu_count], name, -1, &work->options);
        if (status == WHET_OK) {
            work->gpu_count++;
        } else if (status != WHET_INVALID_ARGUMENT || index == 0) {
            wh_json_append(wh_has_gpu_driver() ? &work->problems : &work->notes, last_error());
            return;
        }
    }
}

typedef struct peer_test {
    wh_executor ends[2];
    void *memory[2];
    uint32_t pattern[PATTERN_WORDS];
    uint32_t arrived[PATTERN_WORDS];
} peer_test;

static whet_status send_pattern(peer_test *test, whet_device *from, whet_device *to, bool *direct)
{
    const size_t size = sizeof test->pattern;
    for (size_t i = 0; i < PATTERN_WORDS; i++)
        test->pattern[i] = (uint32_t)wh_mix((uint64_t)from->info.index, i);
    for (int i = 0; i < 2; i++) {
        WH_TRY(wh_executor_open(&test->ends[i], i ? to : from, false, NULL));
        WH_TRY(wh_device_allocate(i ? to : from, size, &test->memory[i]));
        WH_TRY(wh_executor_copy(&test->ends[i], WH_TO_DEVICE, test->memory[i],
                                i ? test->arrived : test->pattern, size));
        WH_TRY(wh_executor_wait(&test->ends[i]));
    }
    intptr_t saved = wh_device_enter(from);
    WH_TRY(wh_device_leave(from, saved,
                           from->backend->copy_to_peer(from->state, test->memory[0], to->state,
                                                       test->memory[1], size, direct)));
    WH_TRY(wh_executor_copy(&test->ends[1], WH_TO_HOST, test->arrived, test->memory[1], size));
    return memcmp(test->pattern, test->arrived, size) == 0
               ? WHET_OK
               : WH_FAIL(WHET_INTERNAL_ERROR, "other data arrived than was sent");
}

static whet_status test_peers(doctor *work, whet_device *from, whet_device *to)
{
    peer_test *test;
    bool direct = false;
    WH_NEW(test, 1);
    whet_status status = send_pattern(test, from, to, &direct);
    if (status != WHET_OK) {
        wh_set_error("a copy from %s to %s failed: %s; reduce on the host, and look at the IOMMU "
                     "and PCIe ACS settings",
                     from->name, to->name, whet_last_error());
        wh_json_append(&work->problems, last_error());
    }
    wh_json_append(&work->peers, json_pack("{ss ss sb sb}", "from", from->name, "to", to->name,
                                           "direct", direct, "ok", status == WHET_OK));
    /* Freeing would wait for a copy that is stuck. */
    for (int i = 0; i < 2 && status != WHET_TIMED_OUT; i++) {
        wh_device_release(i ? to : from, test->memory[i], sizeof test->pattern);
        wh_executor_close(&test->ends[i]);
    }
    free(test);
    return status == WHET_TIMED_OUT ? status : WHET_OK;
}

static json_t *cpu_features(void)
{
    json_t *found = json_array();
#ifdef __x86_64__
#define FEATURE(name) \
    if (__builtin_cpu_supports(name)) \
    wh_json_append(&found, json_string(name))
    FEATURE("avx");
    FEATURE("avx2");
    FEATURE("fma");
    FEATURE("avx512f");
    FEATURE("avx512bw");
    FEATURE("avx512bf16");
#elif defined(__aarch64__)
    wh_json_append(&found, json_string("neon"));
#endif
    return found;
}

static whet_status examine_all(doctor *work)
{
    whet_device *cpu = NULL;
    const wh_mpi_module *mpi;
    open_gpus(work);
    for (int i = 0; i < work->gpu_count; i++)
        examine(work, work->gpus[i]);
    for (int i = 0; i < work->gpu_count * work->gpu_count; i++) {
        whet_status status =
            test_peers(work, work->gpus[i / work->gpu_count], work->gpus[i % work->gpu_count]);
        if (status == WHET_TIMED_OUT) {
            /* Closing would wait for the stuck copy too. */
            work->gpu_count = 0;
            break;
        }
        WH_TRY(status);
    }
    WH_TRY(wh_device_open_one(&cpu, "cpu", -1, &work->options));
    work->optional_libraries = true;
    examine(work, cpu);
    whet_device_free(cpu);
    if (wh_load_mpi(work->options.module_directory, &mpi) != WHET_OK)
        wh_json_append(&work->notes, last_error());
    return WHET_OK;
}

whet_status whet_doctor(char **json, const whet_device_options *options)
{
    WH_CLEAR_OUT(json);
    WH_READ_OPTIONS(whet_device_options, known, options);
    WH_TRY(wh_refuse_if_forked());
    known.precision = WHET_PRECISION_AUTO;
    known.log = NULL;
    doctor work = {known,        json_array(), json_array(),
                   json_array(), json_array(), .notes = json_array()};
    whet_status status = examine_all(&work);
    for (int i = 0; i < work.gpu_count; i++)
        whet_device_free(work.gpus[i]);
    json_t *report =
        json_pack("{sb ss si so so so so so so}", "ok", json_array_size(work.problems) == 0,
                  "version", whet_version(), "cores", wh_available_cores(), "cpu_features",
                  cpu_features(), "libraries", work.libraries, "devices", work.devices, "peers",
                  work.peers, "notes", work.notes, "problems", work.problems);
    if (status == WHET_OK)
        return wh_json_finish(json, report);
    json_decref(report);
    return status;
}
