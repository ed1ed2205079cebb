/* whet's side of bench/cpu.py, which says how the two talk.
 *
 *     cpu_worker MODEL infer|train f32|bf16|int8 THREADS N C H W
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <whet/whet.h>

enum { CLASSES = 1000, MOST_IMAGES = 256, MOST_ELEMENTS = MOST_IMAGES * 3 * 224 * 224 };

typedef struct job {
    whet_model *model;
    whet_device *device;
    whet_predictor *predictor;
    whet_trainer *trainer;
    whet_tensor input;
    whet_tensor targets;
    whet_batch batch;
} job;

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void check(whet_status status)
{
    if (status != WHET_OK) {
        fprintf(stderr, "cpu_worker: %s\n", whet_last_error());
        exit(EXIT_FAILURE);
    }
}

static uint32_t draw(void)
{
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return state >> 8;
}

/* The peers' inference takes NCHW, and their training channels-last. */
static void make_batch(job *work, const int64_t *shape)
{
    static float pixels[MOST_ELEMENTS];
    static int32_t labels[MOST_IMAGES];
    for (int i = 0; i < shape[0] * shape[1] * shape[2] * shape[3]; i++)
        pixels[i] = (float)draw() * 0x1p-22F - 2;
    for (int i = 0; i < shape[0]; i++)
        labels[i] = (int32_t)(draw() % CLASSES);
    work->input =
        (whet_tensor){.data = pixels,
                      .layout = work->trainer ? WHET_LAYOUT_CHANNELS_LAST : WHET_LAYOUT_PLAIN,
                      .rank = 4,
                      .shape = {shape[0], shape[1], shape[2], shape[3]}};
    work->targets =
        (whet_tensor){.data = labels, .dtype = WHET_I32, .rank = 1, .shape = {shape[0]}};
    whet_batch_init(&work->batch, sizeof work->batch);
    work->batch.inputs = &work->input;
    work->batch.input_count = 1;
    work->batch.targets = &work->targets;
}

static void create_trainer(job *work)
{
    whet_trainer_options options;
    whet_trainer_options_init(&options, sizeof options);
    options.optimizer = WHET_OPTIMIZER_SGD;
    options.rate = 1e-3;
    options.head_rate_factor = 1;
    options.momentum = 0.9;
    options.weight_decay = 1e-4;
    check(whet_trainer_create(&work->trainer, work->model, work->device, &options));
}

/* Every layer, as the peers' tools do. Speed does not depend on the images. */
static void quantize(job *work)
{
    whet_quantize_options options;
    whet_quantize_options_init(&options, sizeof options);
    options.tolerance = INFINITY;
    whet_dataset *data;
    whet_model *original = work->model;
    check(whet_dataset_synthetic(&data, WHET_TASK_CLASSIFY, 8, 2, 0));
    check(whet_quantize(&work->model, NULL, original, data, work->device, &options));
    whet_dataset_free(data);
    whet_model_free(original);
}

static void step(job *work)
{
    const whet_result *result;
    if (work->trainer)
        check(whet_trainer_step(work->trainer, &work->batch, NULL));
    else
        check(whet_predictor_run(work->predictor, &work->input, 1, &result));
}

static void serve(job *work)
{
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        double end = seconds() + strtod(line, NULL);
        do {
            double start = seconds();
            step(work);
            printf("%.4f ", 1e3 * (seconds() - start));
        } while (seconds() < end);
        putchar('\n');
        fflush(stdout);
    }
}

int main(int count, char **arguments)
{
    int64_t shape[4] = {0};
    double elements = 1;
    for (int i = 0; i < 4; i++) {
        shape[i] = count == 9 ? labs(strtol(arguments[5 + i], NULL, 10)) : 0;
        elements *= (double)shape[i];
    }
    if (elements < 1 || elements > MOST_ELEMENTS || shape[0] > MOST_IMAGES) {
        fputs("usage: cpu_worker MODEL infer|train f32|bf16|int8 THREADS N C H W\n", stderr);
        return 2;
    }
    job work = {0};
    whet_device_options options;
    whet_device_options_init(&options, sizeof options);
    options.precision = strcmp(arguments[3], "bf16") ? WHET_PRECISION_F32 : WHET_PRECISION_BF16;
    options.threads = (int)strtol(arguments[4], NULL, 10);
    check(whet_device_open(&work.device, "cpu", &options));
    check(whet_model_open(&work.model, arguments[1], NULL));
    if (strcmp(arguments[3], "int8") == 0)
        quantize(&work);
    if (strcmp(arguments[2], "train") == 0)
        create_trainer(&work);
    else
        check(whet_predictor_create(&work.predictor, work.model, work.device, NULL));
    make_batch(&work, shape);
    serve(&work);
    whet_trainer_free(work.trainer);
    whet_predictor_free(work.predictor);
    whet_model_free(work.model);
    whet_device_free(work.device);
    return 0;
}
