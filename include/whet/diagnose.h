/* Examining, checking and timing devices. Reports are JSON, freed with whet_text_free. */
#ifndef WHET_DIAGNOSE_H
#define WHET_DIAGNOSE_H

#include <whet/trainer.h>

WHET_BEGIN

/* Examines this machine. What is wrong with it is not an error: the report holds ok, version,
 * cores, cpu_features, libraries: [{name, version}], devices: [{name, description, tests:
 * [{precision, layout, ok}]}], peers: [{from, to, direct, ok}], and notes and problems: sentences
 * that say what to do. */
WHET_API whet_status whet_doctor(char **json, const whet_device_options *options);

typedef struct whet_check_options {
    size_t struct_size;
    bool train;     /* check a training step, not inference */
    int batch_size; /* of the random batch that is used when there are no images */
    const whet_image *images;
    size_t image_count;
    uint64_t seed;
    /* With `train`: the optimizer, the frozen layers and so on of the job to check. NULL: the
     * defaults. */
    const whet_trainer_options *trainer;
} whet_check_options;

WHET_API void whet_check_options_init(whet_check_options *options, size_t size);

/* Gives every kernel on `device`, and the same nodes on `against` (NULL: "ref"), identical inputs,
 * then compares whole programs. The kernels are those that a job with this batch and image size
 * runs: on a GPU both the tuned and the untuned ones, unless the device has `always_tune`.
 * A disagreement is not an error: the report holds ok, worst_node, worst_error, worst_limit,
 * checked, failures: [{node, error, limit}], algorithms: {name: launches}, and overflow, which is
 * true if the check ended at a result that is too large for fp16. */
WHET_API whet_status whet_check(char **json, const whet_model *model, whet_device *device,
                                whet_device *against, const whet_check_options *options);

typedef struct whet_bench_options {
    size_t struct_size;
    bool train; /* time forward, loss, backward and an SGD-momentum update, not inference */
    int batch_size;
    double seconds; /* roughly how long to measure */
    /* Add kernels: [{name, ms, bytes, operations, roofline}], each timed alone. `roofline` is its
     * floor, at the measured bytes_per_s and operations_per_s, over its time; floor_ms adds those
     * floors up. Also add traceEvents, with which Perfetto opens the report as a trace. */
    bool profile;
    bool sync_batch_norm;
} whet_bench_options;

WHET_API void whet_bench_options_init(whet_bench_options *options, size_t size);

/* Times steps on random data that is already on the device. The report holds ms_per_step (a
 * median), images_per_s, peak_bytes and first_step_s. */
WHET_API whet_status whet_bench(char **json, whet_model *model, whet_device *device,
                                const whet_bench_options *options);

WHET_END

#endif
