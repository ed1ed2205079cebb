/* The commands that run a model forward: predict on images, and run on raw tensors. */
#include "cli.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum { DEFAULT_TOP = 5, MAX_BATCH = 1024 };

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
    TRY_EXIT(open_model(work, false));
    return exit_for(whet_predictor_create(&work->predictor, work->model, work->device, NULL));
}

void print_ranking(const arguments *given, const char *path, json_t *top, const char *mask,
                   const char *overlay)
{
    if (given->json) {
        print_json(json_pack("{so so so* so*}", "file", json_path(path), "top", top, "mask",
                             mask ? json_path(mask) : NULL, "overlay",
                             overlay ? json_path(overlay) : NULL));
        return;
    }
    print_plain(path);
    if (mask) {
        fputs(" -> ", stdout);
        print_plain(mask);
    }
    size_t index;
    const json_t *row;
    json_array_foreach (top, index, row) {
        printf("\n  %.4f  ", number_in(row, "score"));
        print_plain(text_in(row, "label"));
    }
    putchar('\n');
    json_decref(top);
}

static int print_embedding(const job *work, const whet_result *result, size_t sample,
                           const char *path)
{
    whet_tensor embedding;
    TRY(whet_result_get(result, "embedding", &embedding));
    const float *row = (const float *)embedding.data + sample * (size_t)embedding.shape[1];
    for (int64_t i = 0; i < embedding.shape[1]; i++)
        if (!isfinite(row[i]))
            return failure("the embedding of %s is not finite; try --precision bf16 or f32", path);
    if (work->given.json) {
        json_t *list = json_array();
        for (int64_t i = 0; i < embedding.shape[1]; i++)
            json_array_append_new(list, json_real(row[i]));
        print_json(json_pack("{so so}", "file", json_path(path), "embedding", list));
        return EXIT_DONE;
    }
    print_plain(path);
    for (int64_t i = 0; i < embedding.shape[1]; i++)
        printf("\t%.7g", row[i]);
    putchar('\n');
    return EXIT_DONE;
}

static int print_classes(const job *work, const whet_result *result, size_t sample,
                         const char *path, whet_prediction *top, size_t k)
{
    TRY(whet_result_top(result, sample, top, k));
    json_t *list = json_array();
    for (size_t i = 0; i < k; i++)
        json_array_append_new(list, json_pack("{sI ss sf}", "index", (json_int_t)top[i].index,
                                              "label", top[i].label, "score", top[i].score));
    print_ranking(&work->given, path, list, NULL, NULL);
    return EXIT_DONE;
}

static const task_traits *model_traits(const job *work)
{
    return traits_of(whet_model_task(work->model));
}

static int predict_pending(const job *work, pending *batch, whet_prediction *top, size_t k)
{
    const task_traits *task = model_traits(work);
    const whet_result *result;
    int status =
        exit_for(whet_predictor_run_images(work->predictor, batch->images, batch->count, &result));
    for (size_t i = 0; i < batch->count; i++) {
        const char *path = batch->paths[i];
        if (status == EXIT_DONE)
            status = work->given.embed ? print_embedding(work, result, i, path)
                     : task->draw      ? task->draw(work, result, i, path, &batch->images[i])
                                       : print_classes(work, result, i, path, top, k);
        whet_image_free(batch->owned[i]);
    }
    batch->count = 0;
    batch->bytes = 0;
    return status;
}

/* An image that cannot be read is reported, and does not cost the others their answers. */
static int predict_all(const job *work, whet_prediction *top, size_t k)
{
    const arguments *given = &work->given;
    size_t batch_size = given->batch > MAX_BATCH ? MAX_BATCH
                        : given->batch           ? (size_t)given->batch
                                                 : model_traits(work)->predict_batch;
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
    if (work->given.output) {
        if (!model_traits(work)->draw || work->given.embed)
            return usage_error(
                "-o is for a segmenter's masks; other results go to standard output");
        TRY_EXIT(check_mask_names(&work->given));
        TRY_EXIT(make_directories(work->given.output));
    }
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
