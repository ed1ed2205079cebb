/* The commands that run a model forward: predict on images, and run on raw tensors. */
#include "predict.h"

#include <limits.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_BATCH = 1024 };

/* A batch of large photos is closed early, so that memory stays bounded. */
static const size_t max_batch_bytes = (size_t)512 << 20;

typedef struct pending {
    bool is_first;
    size_t count;
    size_t bytes;
    const char *paths[MAX_BATCH];
    whet_image *owned[MAX_BATCH];
    whet_image images[MAX_BATCH];
} pending;

static int open_predictor(job *work)
{
    TRY_EXIT(open_device(work));
    return exit_for(whet_predictor_create(&work->predictor, work->model, work->device, NULL));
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
    if (work->given.csv) {
        print_csv_numbers(path, row, (size_t)embedding.shape[1]);
        return EXIT_DONE;
    }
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

static int predict_pending(const job *work, pending *batch, whet_prediction *top, size_t k)
{
    const task_traits *task = model_traits(work);
    const whet_result *result;
    int status =
        exit_for(whet_predictor_run_images(work->predictor, batch->images, batch->count, &result));
    if (status == EXIT_DONE && batch->is_first && work->given.csv)
        status = print_csv_header(work, result);
    for (size_t i = 0; i < batch->count; i++) {
        const char *path = batch->paths[i];
        if (status == EXIT_DONE)
            status = work->given.embed ? print_embedding(work, result, i, path)
                     : task->numbers   ? print_values(work, result, i, path)
                     : task->draw      ? task->draw(work, result, i, path, &batch->images[i])
                                  : print_classes(work, result, i, path, &batch->images[i], top, k);
        whet_image_free(batch->owned[i]);
    }
    batch->is_first = false;
    batch->count = 0;
    batch->bytes = 0;
    /* A full disk should not cost the time of all the other images. main reports it. */
    return fflush(stdout) == 0 && !ferror(stdout) ? status : EXIT_FAILED;
}

/* Only while results go to a file. From a pipe they may reach the terminal, and mix with the bar.
 */
static void show_count(size_t done, size_t count)
{
    char detail[64];
    snprintf(detail, sizeof detail, "%zu of %zu images", done, count);
    struct stat about;
    if (done < count && fstat(STDOUT_FILENO, &about) == 0 && S_ISREG(about.st_mode))
        show_progress("predicting", (double)done, (double)count, detail);
    else
        clear_progress();
}

/* An image that cannot be read is reported, and does not cost the others their answers. */
static int predict_all(const job *work, image_reader *reader, whet_prediction *top, size_t k)
{
    const arguments *given = &work->given;
    size_t batch_size = given->batch > MAX_BATCH ? MAX_BATCH
                        : given->batch           ? (size_t)given->batch
                                                 : model_traits(work)->predict_batch;
    const image_list *list = given->images;
    pending batch = {.is_first = true};
    int status = list->is_incomplete ? EXIT_FAILED : EXIT_DONE;
    for (size_t i = 0; i < list->count; i++) {
        whet_image *image = read_image(reader);
        if (image) {
            batch.paths[batch.count] = list->items[i].path;
            batch.owned[batch.count] = image;
            batch.images[batch.count++] = *image;
            batch.bytes += image_bytes(image);
        } else {
            status = EXIT_FAILED;
        }
        if (batch.count > 0 &&
            (batch.count == batch_size || batch.bytes > max_batch_bytes || i + 1 == list->count)) {
            TRY_EXIT(predict_pending(work, &batch, top, k));
            show_count(i + 1, list->count);
        }
    }
    return status;
}

static int predict_listed(job *work, image_reader *reader)
{
    const arguments *given = &work->given;
    TRY_EXIT(prefer_cpu_if_brief(work, given->images->count));
    TRY_EXIT(open_predictor(work));
    if (given->explain)
        TRY_EXIT(open_explainer(work));
    if (given->output) {
        TRY_EXIT(check_picture_names(given));
        TRY_EXIT(make_directories(given->output));
    }
    size_t k = ranking_length(work);
    whet_prediction *top = calloc(k + 1, sizeof *top);
    int status = top ? predict_all(work, reader, top, k) : failure("out of memory");
    free(top);
    return status;
}

/* The first images are decoded while a GPU starts. */
static int predict_operands(job *work)
{
    const arguments *given = &work->given;
    TRY_EXIT(list_images(given->images, given, model_traits(work)->draw || given->explain));
    image_reader *reader = start_reader(given->images, thread_count(given));
    int status = reader ? predict_listed(work, reader) : failure("out of memory");
    stop_reader(reader);
    return status;
}

int command_predict(job *work)
{
    if (work->given.csv && work->given.json)
        return usage_error("--csv and --json do not go together; choose one");
    if (work->given.output && !*work->given.output)
        return usage_error("-o needs the name of a directory");
    if (work->given.threshold > 1)
        return usage_error("--threshold must be from 0 to 1");
    TRY_EXIT(open_model(work, false));
    if (work->given.threshold >= 0 && !model_traits(work)->boxes && !model_traits(work)->verdicts)
        return usage_error("--threshold is for a detector's boxes, or for anomalies");
    if ((work->given.top || work->given.embed) && model_traits(work)->verdicts)
        return usage_error("an anomaly detector gives one score, and takes no --top or --embed");
    if (work->given.top && model_traits(work)->numbers)
        return usage_error("--top is for classes and boxes; a regression gives all its values");
    if (!work->given.explain && work->given.output &&
        (!model_traits(work)->draw || work->given.embed))
        return usage_error("-o is for a segmenter's masks, a detector's boxes or heat maps "
                           "(--explain); other results go "
                           "to standard output%s",
                           work->given.csv ? ", so use --csv > FILE" : "");
    image_list images = {0};
    work->given.images = &images;
    int status = predict_operands(work);
    work->given.images = NULL;
    release_images(&images);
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
        if (work->given.json) {
            print_json(json_pack("{so so}", "output", json_path(name), "file", json_path(path)));
        } else {
            print_plain(path);
            putchar('\n');
        }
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
    TRY_EXIT(open_model(work, false));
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
