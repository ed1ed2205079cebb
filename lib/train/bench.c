/* whet_bench: times the public step or prediction call on random data in the device's memory. */
#include "core/os/clock.h"
#include "model/predict/predictor.h"
#include "train/profile.h"
#include "train/step/trainer.h"
#include "train/synthetic.h"

#include <whet/diagnose.h>

enum { WARM_UP_STEPS = 2, ROUNDS = 7 };

typedef struct bench {
    whet_bench_options options;
    whet_device *device;
    wh_synthetic data;
    whet_trainer *trainer;
    whet_predictor *predictor;
    wh_executor *executor;
    void *memory;
    size_t memory_size;
    wh_profile profile;
} bench;

void whet_bench_options_init(whet_bench_options *options, size_t size)
{
    wh_sized_write(options, size, &(whet_bench_options){.batch_size = 1, .seconds = 3},
                   sizeof *options);
}

static whet_status create_runner(bench *job, whet_model *model)
{
    if (job->options.train) {
        whet_trainer_options options;
        whet_trainer_options_init(&options, sizeof options);
        options.optimizer = WHET_OPTIMIZER_SGD;
        options.rate = 1e-3;
        options.head_rate_factor = 1;
        options.sync_batch_norm = job->options.sync_batch_norm;
        WH_TRY(whet_trainer_create(&job->trainer, model, job->device, &options));
        job->executor = &job->trainer->executor;
    } else {
        WH_TRY(whet_predictor_create(
            &job->predictor, model, job->device,
            &(whet_predictor_options){.struct_size = sizeof(whet_predictor_options),
                                      .output_memory = WHET_MEMORY_DEVICE}));
        /* As on a caller's stream, calls queue up; each round waits for them at its end. */
        job->predictor->own_stream = false;
        job->executor = &job->predictor->executor;
    }
    return WHET_OK;
}

static size_t tensor_bytes(const whet_tensor *tensor)
{
    wh_shape shape = wh_tensor_shape(tensor);
    return wh_bytes(tensor->dtype, &shape);
}

/* A GPU that computes in 16 bits is given its images in them. */
static whet_status narrow_image(bench *job, whet_tensor *image)
{
    whet_precision precision = job->executor->precision;
    if (job->device->info.host_memory || image->dtype != WHET_F32 || image->rank != 4 ||
        (precision != WHET_PRECISION_FP16 && precision != WHET_PRECISION_BF16))
        return WHET_OK;
    wh_shape shape = wh_tensor_shape(image);
    int64_t count = wh_shape_count(&shape);
    void *narrow = wh_pool_allocate(&job->data.pool, (size_t)count, sizeof(uint16_t));
    if (!narrow)
        return WHET_OUT_OF_MEMORY;
    image->dtype = precision == WHET_PRECISION_FP16 ? WHET_F16 : WHET_BF16;
    wh_store_floats(narrow, image->dtype, 0, 1, image->data, count);
    image->data = narrow;
    return WHET_OK;
}

static whet_status move_to_device(bench *job)
{
    /* Several devices each load their part from the host, as in training. */
    if (job->options.train && job->device->others.count)
        return WHET_OK;
    WH_TRY(narrow_image(job, &job->data.tensors[0]));
    for (size_t i = 0; i < job->data.count; i++)
        job->memory_size += wh_align(tensor_bytes(&job->data.tensors[i]));
    WH_TRY(wh_device_allocate(job->device, job->memory_size, &job->memory));
    char *next = job->memory;
    for (size_t i = 0; i < job->data.count; i++) {
        whet_tensor *tensor = &job->data.tensors[i];
        WH_TRY(wh_executor_copy(job->executor, WH_TO_DEVICE, next, tensor->data,
                                tensor_bytes(tensor)));
        tensor->data = next;
        tensor->memory = WHET_MEMORY_DEVICE;
        if (tensor->rank == 4)
            tensor->layout = job->device->info.layout;
        next += wh_align(tensor_bytes(tensor));
    }
    return WHET_OK;
}

/* Runs some steps to their end, and gives the seconds that each took. */
static whet_status time_steps(bench *job, int count, double *seconds)
{
    const whet_batch *batch = &job->data.batch;
    const whet_result *result;
    double start = wh_seconds();
    for (int i = 0; i < count; i++)
        WH_TRY(job->trainer ? whet_trainer_step(job->trainer, batch, NULL)
                            : whet_predictor_run(job->predictor, batch->inputs, batch->input_count,
                                                 &result));
    WH_TRY(wh_executor_wait(job->executor));
    *seconds = (wh_seconds() - start) / count;
    return WHET_OK;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static whet_status time_rounds(bench *job, double *median)
{
    double rounds[ROUNDS];
    WH_TRY(time_steps(job, WARM_UP_STEPS, median));
    int steps = (int)fmin(1e5, fmax(1, job->options.seconds / ROUNDS / *median));
    if (job->device->peers.calls.ranks > 1) {
        WH_TRY(wh_peers_meet(&job->device->peers, "timing", (uint64_t)steps));
        steps = (int)job->device->peers.values[0];
    }
    for (int i = 0; i < ROUNDS; i++)
        WH_TRY(time_steps(job, steps, &rounds[i]));
    qsort(rounds, ROUNDS, sizeof rounds[0], ascending);
    *median = rounds[ROUNDS / 2];
    return WHET_OK;
}

static whet_status add_profile(bench *job, json_t **report)
{
    double ignored;
    WH_TRY(wh_profile_start(&job->profile, job->executor));
    WH_TRY(time_steps(job, 1, &ignored));
    wh_json_set(report, "bytes_per_s", json_real(job->profile.bytes_per_s));
    wh_json_set(report, "operations_per_s", json_real(job->profile.operations_per_s));
    wh_json_set(report, "floor_ms", json_real(1e3 * job->profile.floor_s));
    wh_json_set(report, "kernels", json_incref(job->profile.kernels));
    wh_json_set(report, "traceEvents", json_incref(job->profile.events));
    return WHET_OK;
}

static whet_status measure(bench *job, whet_model *model, char **json)
{
    const whet_collectives *place = &job->device->peers.calls;
    size_t batch = (size_t)WH_MAX(job->options.batch_size, 0);
    WH_REQUIRE(wh_replica_count(job->device) == 1 ||
                   (!job->options.profile && batch >= (size_t)place->ranks),
               "several replicas cannot be profiled, and need a sample each");
    WH_TRY(wh_synthetic_fill(&job->data, model,
                             (int)(wh_shard_start(batch, place->rank + 1, place->ranks) -
                                   wh_shard_start(batch, place->rank, place->ranks)),
                             0));
    size_t used_before = atomic_load(&job->device->used_bytes);
    atomic_store(&job->device->peak_bytes, used_before);
    double start = wh_seconds();
    double seconds;
    WH_TRY(create_runner(job, model));
    WH_TRY(move_to_device(job));
    WH_TRY(time_steps(job, 1, &seconds));
    double first_step = wh_seconds() - start;
    WH_TRY(time_rounds(job, &seconds));
    json_t *report = json_pack(
        "{sf sf sI sf si ss ss ss sb}", "ms_per_step", 1e3 * seconds, "images_per_s",
        job->options.batch_size / seconds, "peak_bytes",
        (json_int_t)(atomic_load(&job->device->peak_bytes) - used_before), "first_step_s",
        first_step, "batch", job->options.batch_size, "device", whet_device_name(job->device),
        "description", job->device->info.description, "precision",
        wh_precision_name(job->executor->precision), "quantized", model->quantized);
    whet_status status = job->options.profile ? add_profile(job, &report) : WHET_OK;
    if (status == WHET_OK)
        return wh_json_finish(json, report);
    json_decref(report);
    return status;
}

whet_status whet_bench(char **json, whet_model *model, whet_device *device,
                       const whet_bench_options *options)
{
    WH_CLEAR_OUT(json);
    WH_NOT_NULL(model);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_bench_options, known, options);
    WH_REQUIRE(known.seconds >= 0 && known.seconds <= 3600,
               "a benchmark lasts from 0 to 3600 seconds, not %g", known.seconds);
    bench job = {.options = known, .device = device};
    whet_status status = measure(&job, model, json);
    whet_trainer_free(job.trainer);
    whet_predictor_free(job.predictor);
    wh_device_release(device, job.memory, job.memory_size);
    wh_pool_release(&job.data.pool);
    json_decref(job.profile.kernels);
    json_decref(job.profile.events);
    return status;
}
