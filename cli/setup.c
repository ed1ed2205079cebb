/* Turns the common options into an open model, which is all that export needs. */
#include "cli.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

static void swap_ends(double *triple)
{
    double first = triple[0];
    triple[0] = triple[2];
    triple[2] = first;
}

/* `has_threshold`: an anomaly detector will judge images by the threshold that it has learnt. */
static int override_preprocessing(whet_model *model, const arguments *given, bool has_threshold)
{
    bool has_levels = given->levels[0] < given->levels[1];
    if (given->tile[0] && (given->size[0] || given->fit >= 0))
        return usage_error("--tile goes with neither --size nor --fit");
    if (!given->tile[0] && !given->size[0] && given->fit < 0 && !given->bgr &&
        given->mean[3] == 0 && given->std[3] == 0 && !has_levels)
        return EXIT_DONE;
    whet_preprocessing preprocessing;
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    TRY(whet_model_get_preprocessing(model, &preprocessing));
    int width = preprocessing.width;
    int height = preprocessing.height;
    if (given->size[0]) {
        preprocessing.width = given->size[0];
        preprocessing.height = given->size[1];
    }
    if (given->tile[0]) {
        preprocessing.width = given->tile[0];
        preprocessing.height = given->tile[1];
        preprocessing.fit = WHET_FIT_TILE;
    }
    if (has_threshold && (preprocessing.width != width || preprocessing.height != height))
        failure("warning: the detector learnt at %dx%d, and its threshold holds at no other size",
                width, height);
    if (given->fit >= 0)
        preprocessing.fit = (whet_fit)given->fit;
    /* A mean that is not overridden stays with its colour. */
    if (given->bgr && preprocessing.channels == WHET_PIXEL_RGB) {
        preprocessing.channels = WHET_PIXEL_BGR;
        swap_ends(preprocessing.mean);
        swap_ends(preprocessing.std);
    }
    if (given->mean[3] != 0)
        memcpy(preprocessing.mean, given->mean, sizeof preprocessing.mean);
    if (given->std[3] != 0)
        memcpy(preprocessing.std, given->std, sizeof preprocessing.std);
    if (has_levels)
        memcpy(preprocessing.levels, given->levels, sizeof preprocessing.levels);
    return whet_model_set_preprocessing(model, &preprocessing) == WHET_OK
               ? EXIT_DONE
               : usage_error("%s", whet_last_error());
}

static void print_triple(char *text, size_t size, const double *triple, bool grey)
{
    snprintf(text, size, grey ? "%g" : "%g,%g,%g", triple[0], triple[1], triple[2]);
}

/* ONNX and bare weights do not say how images become the input, so show what was guessed. */
static void note_assumptions(const whet_model *model, const arguments *given)
{
    static const char *const fits[] = {"crop", "stretch", "letterbox", "stretch-crop", "tile"};
    whet_preprocessing used;
    whet_preprocessing_init(&used, sizeof used);
    if (whet_model_get_preprocessing(model, &used) != WHET_OK)
        return;
    char mean[96];
    char std[96];
    print_triple(mean, sizeof mean, used.mean, used.channels == WHET_PIXEL_GREY);
    print_triple(std, sizeof std, used.std, used.channels == WHET_PIXEL_GREY);
    note("the file does not say how to prepare images; %s --size %dx%d --fit %s --mean %s --std "
         "%s%s",
         given->mean[3] != 0 && given->std[3] != 0 ? "using" : "assuming", used.width, used.height,
         fits[used.fit], mean, std,
         used.channels == WHET_PIXEL_BGR   ? " --bgr"
         : used.channels == WHET_PIXEL_RGB ? " and RGB"
                                           : " and grey");
}

/* Learns what the model's description says of its input. */
static int read_description(job *work, bool *assumed, bool *has_threshold)
{
    char *text;
    TRY(whet_model_describe(&text, work->model));
    json_t *description = json_loads(text, 0, NULL);
    whet_text_free(text);
    const json_t *shape =
        json_object_get(json_array_get(json_object_get(description, "inputs"), 0), "shape");
    *assumed = json_is_true(json_object_get(description, "preprocessing_assumed")) &&
               json_array_size(shape) == 4;
    *has_threshold = traits_of(whet_model_task(work->model))->verdicts &&
                     json_object_get(description, "threshold");
    if (*text_in(description, "warning"))
        failure("warning: %s", text_in(description, "warning"));
    if (!work->given.batch && json_integer_value(json_array_get(shape, 0)) > 0)
        work->given.finetune.batch_size = work->given.batch =
            (int)json_integer_value(json_array_get(shape, 0));
    json_decref(description);
    return EXIT_DONE;
}

static int add_adapters(job *work)
{
    whet_model *plain = work->model;
    whet_status status =
        whet_model_add_lora(&work->model, plain, work->given.lora, work->given.seed);
    whet_model_free(plain);
    return exit_for(status);
}

static int take_task_of_data(job *work)
{
    whet_model *opened = work->model;
    if (!work->data)
        return EXIT_DONE;
    whet_status status =
        whet_model_retask(&work->model, opened, whet_dataset_task(work->data), work->given.seed);
    whet_model_free(opened);
    return exit_for(status);
}

int open_model(job *work, bool retask)
{
    const char *source = work->given.operands[0];
    char *downloaded = NULL;
    if (strncmp(source, "hf:", 3) == 0)
        TRY_EXIT(fetch_from_hub(source + 3, &downloaded));
    whet_model_options options;
    whet_model_options_init(&options, sizeof options);
    options.architecture = work->given.architecture;
    options.seed = work->given.seed;
    options.head = work->given.head;
    options.prefix = work->given.prefix;
    whet_status status = whet_model_open(&work->model, downloaded ? downloaded : source, &options);
    free(downloaded);
    TRY(status);
    /* Tiles decide which decoder a new segmenter gets, so they are set before that. */
    bool has_tiles = work->given.tile[0] > 0;
    bool assumed;
    bool has_threshold;
    if (retask && !has_tiles)
        TRY_EXIT(take_task_of_data(work));
    TRY_EXIT(read_description(work, &assumed, &has_threshold));
    TRY_EXIT(override_preprocessing(work->model, &work->given, has_threshold && !retask));
    if (retask && has_tiles)
        TRY_EXIT(take_task_of_data(work));
    if (assumed && work->given.inputs.count == 0 && !work->given.finetune.resume)
        note_assumptions(work->model, &work->given);
    return work->given.lora ? add_adapters(work) : EXIT_DONE;
}

bool is_same_file(const char *path, const char *other)
{
    struct stat first;
    struct stat second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

int protect_model(const arguments *given, const char *path)
{
    static const char *const insides[] = {"", "/model.safetensors", "/model.onnx"};
    for (size_t i = 0; i < COUNT(insides); i++) {
        char source[PATH_MAX + 32];
        snprintf(source, sizeof source, "%s%s", given->operands[0], insides[i]);
        if (is_same_file(source, path))
            return failure("%s is the input model, which -o never replaces; write somewhere else",
                           path);
    }
    return EXIT_DONE;
}

int command_export(job *work)
{
    const char *path = work->given.output;
    const char *ending = path ? strrchr(path, '.') : NULL;
    if (!ending || strcasecmp(ending, ".onnx") != 0)
        return usage_error("export writes only ONNX, and needs -o X.onnx");
    TRY_EXIT(protect_model(&work->given, path));
    TRY_EXIT(open_model(work, false));
    TRY(whet_model_export(work->model, path));
    if (work->given.json)
        print_json(json_pack("{so}", "file", json_path(path)));
    else
        note("wrote %s", path);
    return EXIT_DONE;
}

int make_directories(const char *path)
{
    char partial[PATH_MAX];
    if (snprintf(partial, sizeof partial, "%s/", path) >= (int)sizeof partial)
        return failure("the path %s is too long", path);
    for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(partial, 0777) != 0 && errno != EEXIST)
            return failure("cannot make the directory %s: %s", partial, strerror(errno));
    }
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode)
               ? EXIT_DONE
               : failure("%s is not a directory", path);
}

int keep_report(job *work, char *text)
{
    work->report = json_loads(text, 0, NULL);
    whet_text_free(text);
    return work->report ? EXIT_DONE : failure("out of memory for the report");
}

double number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *text_in(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
