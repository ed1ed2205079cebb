/* The commands that run a model forward: predict on images, and run on raw tensors. */
#include "cli.h"

#include <limits.h>
#include <string.h>

enum { DEFAULT_TOP = 5, DEFAULT_BATCH = 32, MAX_BATCH = 1024 };

/* A batch of large photos is closed early, so that memory stays bounded. */
static const size_t max_batch_bytes = (size_t)512 << 20;

typedef struct pending {
    size_t count;
    size_t bytes;
    const char *paths[MAX_BATCH];
    whet_image *owned[MAX_BATCH];
    whet_image images[MAX_BATCH];
} pending;

static int open_predictor(job *work)
{
    TRY_EXIT(open_device(work));
    TRY_EXIT(open_model(work));
    return exit_for(whet_predictor_create(&work->predictor, work->model, work->device, NULL));
}

static void print_prediction(const char *path, const whet_prediction *top, size_t k, bool as_json)
{
    if (as_json) {
        json_t *list = json_array();
        for (size_t i = 0; i < k; i++)
            json_array_append_new(list, json_pack("{sI ss sf}", "index", (json_int_t)top[i].index,
                                                  "label", top[i].label, "score", top[i].score));
        print_json(json_pack("{so so}", "file", json_path(path), "top", list));
        return;
    }
    print_plain(path);
    for (size_t i = 0; i < k; i++) {
        printf("\n  %.4f  ", top[i].score);
        print_plain(top[i].label);
    }
    putchar('\n');
}

static int predict_pending(const job *work, pending *batch, whet_prediction *top, size_t k)
{
    const whet_result *result;
    whet_status status =
        whet_predictor_run_images(work->predictor, batch->images, batch->count, &result);
    for (size_t i = 0; i < batch->count; i++) {
        if (status == WHET_OK && (status = whet_result_top(result, i, top, k)) == WHET_OK)
            print_prediction(batch->paths[i], top, k, work->given.json);
        whet_image_free(batch->owned[i]);
    }
    batch->count = 0;
    batch->bytes = 0;
    return exit_for(status);
}

/* An image that cannot be read is reported, and does not cost the others their answers. */
static int predict_all(const job *work, whet_prediction *top, size_t k)
{
    const arguments *given = &work->given;
    size_t batch_size = given->batch > MAX_BATCH ? MAX_BATCH
                        : given->batch           ? (size_t)given->batch
                                                 : DEFAULT_BATCH;
    pending batch = {0};
    int status = EXIT_DONE;
    for (int i = 1; i < given->operand_count; i++) {
        whet_image *image;
        if (exit_for(whet_image_load(&image, given->operands[i])) == EXIT_DONE) {
            batch.paths[batch.count] = given->operands[i];
            batch.owned[batch.count] = image;
            batch.images[batch.count++] = *image;
            batch.bytes += image->row_stride * (size_t)image->height;
        } else {
            status = EXIT_FAILED;
        }
        if (batch.count > 0 && (batch.count == batch_size || batch.bytes > max_batch_bytes ||
                                i + 1 == given->operand_count))
            TRY_EXIT(predict_pending(work, &batch, top, k));
    }
    return status;
}

int command_predict(job *work)
{
    TRY_EXIT(open_predictor(work));
    size_t k = work->given.top ? (size_t)work->given.top : DEFAULT_TOP;
    if (k > whet_model_class_count(work->model))
        k = whet_model_class_count(work->model);
    whet_prediction *top = calloc(k + 1, sizeof *top);
    int status = top ? predict_all(work, top, k) : failure("out of memory");
    free(top);
    return status;
}

/* Gives each of the model's inputs its file: by NAME=, or else in order. */
static int assign_inputs(const text_list *given, const json_t *inputs, const char **paths)
{
    size_t count = json_array_size(inputs);
    if (given->count != count)
        return usage_error("the model has %zu input(s), and -i was given %zu time(s)", count,
                           given->count);
    bool named[MAX_RAW_INPUTS] = {false};
    for (size_t slot = 0; slot < count; slot++) {
        const char *name = text_in(json_array_get(inputs, slot), "name");
        size_t length = strlen(name);
        for (size_t i = 0; i < count; i++) {
            if (strncmp(given->items[i], name, length) != 0 || given->items[i][length] != '=')
                continue;
            if (paths[slot])
                return usage_error("the input '%s' was given twice", name);
            paths[slot] = given->items[i] + length + 1;
            named[i] = true;
        }
    }
    for (size_t i = 0, slot = 0; i < count; i++) {
        while (slot < count && paths[slot])
            slot++;
        if (!named[i] && slot < count)
            paths[slot] = given->items[i];
    }
    return EXIT_DONE;
}

static int save_outputs(const job *work, const whet_result *result)
{
    TRY_EXIT(make_directories(work->given.output));
    for (size_t i = 0; i < json_array_size(json_object_get(work->report, "outputs")); i++) {
        const char *name = whet_result_name(result, i);
        whet_tensor tensor;
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%s/%zu.npy", work->given.output, i);
        TRY(whet_result_get(result, name, &tensor));
        TRY(whet_tensor_save(&tensor, path));
        if (work->given.json)
            print_json(json_pack("{ss so}", "output", name, "file", json_path(path)));
        else
            printf("%s\n", path);
    }
    return EXIT_DONE;
}

static int run_files(const job *work, whet_tensor **loaded)
{
    const char *paths[MAX_RAW_INPUTS] = {NULL};
    whet_tensor inputs[MAX_RAW_INPUTS];
    const whet_result *result;
    TRY_EXIT(assign_inputs(&work->given.inputs, json_object_get(work->report, "inputs"), paths));
    for (size_t i = 0; i < work->given.inputs.count; i++) {
        TRY(whet_tensor_load(&loaded[i], paths[i]));
        inputs[i] = *loaded[i];
    }
    TRY(whet_predictor_run(work->predictor, inputs, work->given.inputs.count, &result));
    return save_outputs(work, result);
}

int command_run(job *work)
{
    if (!work->given.output || !*work->given.output || work->given.inputs.count == 0)
        return usage_error("run needs -i X.npy and -o DIR");
    TRY_EXIT(open_predictor(work));
    char *description;
    TRY(whet_model_describe(&description, work->model));
    TRY_EXIT(keep_report(work, description));
    whet_tensor *loaded[MAX_RAW_INPUTS] = {NULL};
    int status = run_files(work, loaded);
    for (size_t i = 0; i < COUNT(loaded); i++)
        whet_tensor_free(loaded[i]);
    return status;
}
