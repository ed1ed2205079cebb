/* Reads config.json: timm's, transformers' and whet's own.
 * A setting that would change the network, and that whet does not follow, is an error. */
#include "model/files/config.h"

#include "model/kinds/set_predictor/kind.h"

#define BAD(...) WH_FAIL(WHET_BAD_FILE, __VA_ARGS__)

const char *const wh_fit_names[] = {"crop", "stretch", "letterbox", "stretch-crop", "tile", NULL};
const char *const wh_timm_fit_names[] = {"center", "squash", "border", "squash", "squash", NULL};
const char *const wh_filter_names[] = {"bilinear", "bicubic", NULL};
const char *const wh_channel_names[] = {"rgb", "bgr", "rgba", "bgra", "grey", NULL};

/* ---- Fields ---- */

/* A field that is absent or null leaves its target alone. A wrong one sets the status, after which
 * every field reads as absent. */
typedef struct reader {
    json_t *object;
    whet_status *status;
} reader;

static json_t *field(reader from, const char *key)
{
    json_t *value = json_object_get(from.object, key);
    return json_is_null(value) || *from.status != WHET_OK ? NULL : value;
}

static reader section(reader from, const char *key)
{
    json_t *value = field(from, key);
    if (value && !json_is_object(value))
        *from.status = BAD("'%s' must be an object", key);
    return (reader){value, from.status};
}

static int read_choice(reader from, const char *key, const char *const *names, int otherwise)
{
    json_t *value = field(from, key);
    for (int i = 0; json_is_string(value) && names[i]; i++)
        if (strcmp(json_string_value(value), names[i]) == 0)
            return i;
    if (value)
        *from.status = WH_FAIL(
            WHET_UNSUPPORTED, "'%s' is '%s', which whet does not support; '%s' is one that it does",
            key, json_is_string(value) ? json_string_value(value) : "not text", names[0]);
    return otherwise;
}

static whet_task read_task(reader from, whet_task otherwise)
{
    const char *names[WH_MAX_TASKS + 1] = {NULL};
    for (whet_task task = 0; wh_task_of(task); task++)
        names[task] = wh_task_of(task)->name;
    return (whet_task)read_choice(from, "task", names, (int)otherwise);
}

static double read_number(reader from, const char *key, double otherwise)
{
    json_t *value = field(from, key);
    if (value && !json_is_number(value))
        *from.status = BAD("'%s' must be a number", key);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

static int read_count(reader from, const char *key, int otherwise)
{
    double number = read_number(from, key, otherwise);
    if (number >= 0 && number <= WH_MAX_CLASSES && number == floor(number))
        return (int)number;
    *from.status =
        BAD("'%s' is %g; it must be a whole number from 0 to %d", key, number, WH_MAX_CLASSES);
    return otherwise;
}

/* Three numbers, or one for all three. Returns whether they were there. */
static bool read_triple(reader from, const char *key, double scale, double *triple)
{
    json_t *value = field(from, key);
    for (size_t i = 0; value && i < 3; i++) {
        json_t *item = json_is_array(value)
                           ? json_array_get(value, json_array_size(value) == 1 ? 0 : i)
                           : value;
        if (!json_is_number(item) || json_array_size(value) > 3)
            *from.status = BAD("'%s' must be one number or three", key);
        triple[i] = scale * json_number_value(item);
    }
    return value && *from.status == WHET_OK;
}

/* A height and a width, or one number for both. */
static void read_size(reader from, const char *key, int *size)
{
    json_t *value = field(from, key);
    for (size_t i = 0; value && i < 2; i++) {
        json_int_t side =
            json_integer_value(json_is_array(value) ? json_array_get(value, i) : value);
        if (side < 1 || side > WH_MAX_CLASSES || json_array_size(value) > 2)
            *from.status = BAD("'%s' must be a size in pixels, or a height and a width", key);
        else
            size[i] = (int)side;
    }
}

static void read_levels(reader from, double *levels)
{
    json_t *value = field(from, "levels");
    if (value && json_unpack(value, "[FF!]", &levels[0], &levels[1]) != 0)
        *from.status = BAD("'levels' must be two numbers");
}

static void refuse_if(reader from, const char *key, bool refused)
{
    if (refused && *from.status == WHET_OK)
        *from.status = WH_FAIL(
            WHET_UNSUPPORTED,
            "'%s' asks for a variant of the network or its input that whet does not have", key);
}

/* A list of names, or an object of them keyed by index. */
static void read_classes(reader from, const char *key, wh_config *config)
{
    json_t *names = field(from, key);
    size_t count = json_is_array(names) ? json_array_size(names) : json_object_size(names);
    if (count == 0)
        return;
    if (config->class_count && config->class_count != count)
        *from.status = BAD("'%s' has %zu names for %zu classes", key, count, config->class_count);
    config->class_count = count;
    config->classes = wh_allocate(count, sizeof *config->classes);
    if (!config->classes)
        *from.status = WHET_OUT_OF_MEMORY;
    for (size_t i = 0; config->classes && *from.status == WHET_OK && i < count; i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        config->classes[i] = json_string_value(
            json_is_array(names) ? json_array_get(names, i) : json_object_get(names, index));
        if (!config->classes[i])
            *from.status = BAD("'%s' has no text for class %zu", key, i);
    }
}

/* ---- The three dialects ---- */

/* The tensors show the channels and the classes, and the rates matter only in training. */
static void read_model_args(reader args, wh_config *config)
{
    static const char *const followed[] = {"in_chans",      "num_classes",      "img_size",
                                           "global_pool",   "dynamic_img_size", "drop_rate",
                                           "drop_path_rate"};
    for (void *at = json_object_iter(args.object); at;
         at = json_object_iter_next(args.object, at)) {
        size_t i = 0;
        while (i < WH_COUNT(followed) && strcmp(followed[i], json_object_iter_key(at)) != 0)
            i++;
        refuse_if(args, json_object_iter_key(at), i == WH_COUNT(followed));
    }
    read_size(args, "img_size", config->image_size);
}

static bool pools_by_mean(reader from)
{
    static const char *const pools[] = {"avg", "token", "", NULL};
    return read_choice(from, "global_pool", pools, -1) == 0;
}

static void read_timm(reader top, wh_config *config)
{
    whet_preprocessing *preprocessing = &config->preprocessing;
    /* Older files have these fields at the top. */
    reader pretrained = field(top, "pretrained_cfg") ? section(top, "pretrained_cfg") : top;
    config->architecture = json_string_value(field(top, "architecture"));
    config->class_count = (size_t)read_count(top, "num_classes", 0);
    read_classes(top, "label_names", config);
    config->pools_by_mean = pools_by_mean(top);
    config->pools_by_mean |= pools_by_mean(section(top, "model_args"));
    read_model_args(section(top, "model_args"), config);
    double size[3];
    config->has_preprocessing = read_triple(pretrained, "input_size", 1, size);
    if (config->has_preprocessing) {
        refuse_if(pretrained, "input_size",
                  (size[0] != 1 && size[0] != 3) || fmax(fabs(size[1]), fabs(size[2])) > INT32_MAX);
        preprocessing->channels = size[0] == 1 ? WHET_PIXEL_GREY : WHET_PIXEL_RGB;
        preprocessing->height = *top.status == WHET_OK ? (int)size[1] : 0;
        preprocessing->width = *top.status == WHET_OK ? (int)size[2] : 0;
    }
    if (config->has_preprocessing && !config->image_size[0]) {
        config->image_size[0] = preprocessing->height;
        config->image_size[1] = preprocessing->width;
    }
    config->has_preprocessing |= read_triple(pretrained, "mean", 255, preprocessing->mean);
    config->has_preprocessing |= read_triple(pretrained, "std", 255, preprocessing->std);
    preprocessing->filter = (whet_filter)read_choice(pretrained, "interpolation", wh_filter_names,
                                                     preprocessing->filter);
    preprocessing->fit =
        (whet_fit)read_choice(pretrained, "crop_mode", wh_timm_fit_names, preprocessing->fit);
    preprocessing->crop_fraction =
        read_number(pretrained, "crop_pct", preprocessing->crop_fraction);
    if (preprocessing->fit == WHET_FIT_STRETCH && preprocessing->crop_fraction < 1)
        preprocessing->fit = WHET_FIT_STRETCH_CROP;
}

/* A size that is one number is the shortest edge, but for these. */
static bool resizes_to_square(reader processor)
{
    const char *type = json_string_value(field(processor, "image_processor_type"));
    type = type ? type : json_string_value(field(processor, "feature_extractor_type"));
    return type && json_is_number(field(processor, "size")) &&
           (strncmp(type, "DeiT", 4) == 0 || strncmp(type, "ViT", 3) == 0 ||
            strncmp(type, "Beit", 4) == 0);
}

static void read_centre_crop(reader processor, bool stretches, whet_preprocessing *preprocessing)
{
    whet_preprocessing resized = *preprocessing;
    bool is_square = json_is_number(field(processor, "crop_size"));
    reader size = is_square ? processor : section(processor, "crop_size");
    preprocessing->width =
        read_count(size, is_square ? "crop_size" : "width", preprocessing->width);
    preprocessing->height = read_count(size, is_square ? "crop_size" : "height", resized.height);
    double fraction = (double)preprocessing->height / resized.height;
    /* wh_fit divides by it and rounds down, which must not lose a pixel to its last digit. */
    preprocessing->crop_fraction =
        fraction * 1024 == floor(fraction * 1024) ? fraction : fraction - 1e-12;
    preprocessing->fit = !stretches      ? WHET_FIT_CROP
                         : fraction == 1 ? WHET_FIT_STRETCH
                                         : WHET_FIT_STRETCH_CROP;
    refuse_if(processor, "crop_size",
              stretches &&
                  floor(preprocessing->width / preprocessing->crop_fraction) != resized.width);
}

static void read_processor(reader processor, bool is_resnet, whet_preprocessing *preprocessing)
{
    reader size = json_is_object(field(processor, "size")) ? section(processor, "size") : processor;
    int side = read_count(size, size.object == processor.object ? "size" : "shortest_edge", 0);
    preprocessing->width = read_count(size, "width", side ? side : preprocessing->width);
    preprocessing->height = read_count(size, "height", side ? side : preprocessing->height);
    preprocessing->crop_fraction = read_number(processor, "crop_pct", preprocessing->crop_fraction);
    /* The processor that ResNets use stops cropping at 384 pixels. */
    bool crops = (is_resnet || field(processor, "crop_pct")) && side < 384 && !field(size, "width");
    preprocessing->fit = crops ? WHET_FIT_CROP : WHET_FIT_STRETCH;
    if (json_is_true(field(processor, "do_center_crop")) &&
        (!is_resnet || field(processor, "crop_size")))
        read_centre_crop(processor, field(size, "width") || resizes_to_square(processor),
                         preprocessing);
    int resample = read_count(processor, "resample", WH_PILLOW_BILINEAR);
    refuse_if(processor, "resample",
              resample != WH_PILLOW_BILINEAR && resample != WH_PILLOW_BICUBIC);
    preprocessing->filter =
        resample == WH_PILLOW_BICUBIC ? WHET_FILTER_BICUBIC : WHET_FILTER_BILINEAR;
    double unit = json_is_false(field(processor, "do_rescale"))
                      ? 1
                      : 1 / read_number(processor, "rescale_factor", 1.0 / 255);
    read_triple(processor, "image_mean", unit, preprocessing->mean);
    read_triple(processor, "image_std", unit, preprocessing->std);
    for (int i = 0; i < 3 && json_is_false(field(processor, "do_normalize")); i++) {
        preprocessing->mean[i] = 0;
        preprocessing->std[i] = unit;
    }
}

/* Another program's regression is in units that are not known, so it gets no task. */
static whet_task read_problem(reader top)
{
    static const char *const names[] = {"single_label_classification", "multi_label_classification",
                                        "regression", NULL};
    static const whet_task tasks[] = {WHET_TASK_CLASSIFY, WHET_TASK_MULTI_LABEL, WHET_TASK_NONE};
    return tasks[read_choice(top, "problem_type", names, 0)];
}

/* What ViTImageProcessor does by default, apart from its size. */
static void prepare_as_vit(whet_preprocessing *preprocessing)
{
    preprocessing->fit = WHET_FIT_STRETCH;
    for (int i = 0; i < 3; i++)
        preprocessing->mean[i] = preprocessing->std[i] = 127.5;
}

/* The depth is left for the tensors' names to tell. */
static void read_transformers(reader top, json_t *processor, wh_config *config)
{
    static const char *const types[] = {"resnet", "vit", "dinov2", NULL};
    static const char *const activations[][2] = {{"gelu", NULL}, {"relu", NULL}};
    enum { RESNET, VIT };
    int type = read_choice(top, "model_type", types, RESNET);
    bool is_resnet = type == RESNET;
    read_choice(top, "hidden_act", activations[is_resnet], 0);
    refuse_if(top, "downsample_in_first_stage",
              json_is_true(field(top, "downsample_in_first_stage")));
    refuse_if(top, "downsample_in_bottleneck",
              json_is_true(field(top, "downsample_in_bottleneck")));
    read_classes(top, "id2label", config);
    config->has_preprocessing = true;
    if (read_count(top, "num_channels", 3) == 1)
        config->preprocessing.channels = WHET_PIXEL_GREY;
    config->task = read_problem(top);
    config->lacks_processor = !processor;
    if (config->image_size[0]) {
        config->preprocessing.height = config->image_size[0];
        config->preprocessing.width = config->image_size[1];
    }
    if (type == VIT)
        prepare_as_vit(&config->preprocessing);
    if (processor)
        read_processor((reader){processor, top.status}, is_resnet, &config->preprocessing);
}

/* A processor that keeps each image's shape gives no one size, so the family's own then stands. */
static void read_set_predictor(reader top, json_t *processor, wh_config *config)
{
    whet_preprocessing *preprocessing = &config->preprocessing;
    reader own = {processor, top.status};
    read_classes(top, "id2label", config);
    config->has_preprocessing = true;
    wh_usual_set_preprocessing(preprocessing, wh_set_family_of(top.object));
    whet_preprocessing usual = *preprocessing;
    if (processor && json_is_true(field(own, "do_normalize")))
        whet_preprocessing_init(preprocessing, sizeof *preprocessing);
    if (processor && (field(own, "do_normalize") || wh_set_family_of(top.object)->normalises))
        read_processor(own, false, preprocessing);
    reader size = {json_object_get(processor, "size"), top.status};
    preprocessing->width = read_count(size, "width", usual.width);
    preprocessing->height = read_count(size, "height", usual.height);
    preprocessing->fit = field(size, "width") ? WHET_FIT_STRETCH : usual.fit;
}

static void read_whet(reader top, wh_config *config)
{
    reader own = section(top, "whet");
    int version = read_count(own, "format_version", 0);
    if (*top.status == WHET_OK && version != WH_FORMAT_VERSION)
        *top.status = WH_FAIL(WHET_UNSUPPORTED,
                              "its format version is %d, and whet %s reads %d; upgrade whet",
                              version, PACKAGE_VERSION, WH_FORMAT_VERSION);
    config->architecture = json_string_value(field(own, "architecture"));
    config->from_whet = true;
    config->own_graph = !config->architecture;
    read_size(section(top, "model_args"), "img_size", config->image_size);
    config->outline = field(own, "onnx");
    config->novelty = field(own, "novelty");
    config->scales = field(own, "scales");
    config->scales_are_folded = !json_is_false(field(own, "scales_folded"));
    config->adapter_rank = read_count(own, "lora_rank", 0);
    config->task = read_task(own, config->task);
    config->fine_tuned = json_is_true(field(own, "fine_tuned"));
    config->threshold = read_number(own, "threshold", 0);
    if (*top.status == WHET_OK && (config->threshold < 0 || config->threshold > 1))
        *top.status = BAD("'threshold' is %g; it must be from 0 to 1", config->threshold);
    if (wh_is_task(config->task))
        read_classes(top, config->from_transformers ? "id2label" : "label_names", config);

    reader from = section(own, "preprocessing");
    whet_preprocessing *preprocessing = &config->preprocessing;
    config->has_preprocessing = true;
    preprocessing->width = read_count(from, "width", preprocessing->width);
    preprocessing->height = read_count(from, "height", preprocessing->height);
    preprocessing->fit = (whet_fit)read_choice(from, "fit", wh_fit_names, preprocessing->fit);
    preprocessing->filter =
        (whet_filter)read_choice(from, "filter", wh_filter_names, preprocessing->filter);
    preprocessing->channels =
        (whet_pixel_format)read_choice(from, "channels", wh_channel_names, preprocessing->channels);
    preprocessing->crop_fraction = read_number(from, "crop_fraction", preprocessing->crop_fraction);
    preprocessing->padding = read_number(from, "padding", 0);
    read_levels(from, preprocessing->levels);
    read_triple(from, "mean", 1, preprocessing->mean);
    read_triple(from, "std", 1, preprocessing->std);
}

whet_status wh_config_read(wh_config *config, json_t *json, json_t *processor)
{
    whet_status status = WHET_OK;
    reader top = {json, &status};
    *config = (wh_config){.task = WHET_TASK_CLASSIFY,
                          .from_transformers = field(top, "model_type") != NULL};
    whet_preprocessing_init(&config->preprocessing, sizeof config->preprocessing);
    config->heads = read_count(top, "num_attention_heads", 0);
    config->epsilon = (float)read_number(top, "layer_norm_eps", 0);
    if (config->from_transformers)
        read_size(top, "image_size", config->image_size);
    if (field(top, "whet"))
        read_whet(top, config);
    else if (wh_set_family_of(json))
        read_set_predictor(top, processor, config);
    else if (config->from_transformers)
        read_transformers(top, processor, config);
    else
        read_timm(top, config);
    if (status == WHET_OK && wh_preprocessing_validate(&config->preprocessing) != WHET_OK)
        status = WHET_BAD_FILE;
    return status;
}
