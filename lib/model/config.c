/* config.json: reading timm's, transformers' and whet's own, and writing one that all three read.
 * A setting that would change the network, and that whet does not follow, is an error. */
#include "model/config.h"

#define BAD(...) WH_FAIL(WHET_BAD_FILE, __VA_ARGS__)

enum { PILLOW_BILINEAR = 2, PILLOW_BICUBIC = 3 };

/* Each list is in the order of its enum, and ends with NULL. */
static const char *const fit_names[] = {"crop", "stretch", "letterbox", NULL};
static const char *const timm_fit_names[] = {"center", "squash", "border", NULL};
static const char *const filter_names[] = {"bilinear", "bicubic", NULL};
static const char *const channel_names[] = {"rgb", "bgr", "rgba", "bgra", "grey", NULL};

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

static void read_timm(reader top, wh_config *config)
{
    static const char *const pools[] = {"avg", "token", NULL};
    whet_preprocessing *preprocessing = &config->preprocessing;
    /* Older files have these fields at the top. */
    reader pretrained = field(top, "pretrained_cfg") ? section(top, "pretrained_cfg") : top;
    config->architecture = json_string_value(field(top, "architecture"));
    config->class_count = (size_t)read_count(top, "num_classes", 0);
    read_classes(top, "label_names", config);
    read_choice(top, "global_pool", pools, 0);
    refuse_if(top, "model_args", json_object_size(field(top, "model_args")) > 0);
    double size[3];
    config->has_preprocessing = read_triple(pretrained, "input_size", 1, size);
    if (config->has_preprocessing) {
        refuse_if(pretrained, "input_size",
                  (size[0] != 1 && size[0] != 3) || fmax(fabs(size[1]), fabs(size[2])) > INT32_MAX);
        preprocessing->channels = size[0] == 1 ? WHET_PIXEL_GREY : WHET_PIXEL_RGB;
        preprocessing->height = *top.status == WHET_OK ? (int)size[1] : 0;
        preprocessing->width = *top.status == WHET_OK ? (int)size[2] : 0;
    }
    config->has_preprocessing |= read_triple(pretrained, "mean", 255, preprocessing->mean);
    config->has_preprocessing |= read_triple(pretrained, "std", 255, preprocessing->std);
    preprocessing->filter =
        (whet_filter)read_choice(pretrained, "interpolation", filter_names, preprocessing->filter);
    preprocessing->fit =
        (whet_fit)read_choice(pretrained, "crop_mode", timm_fit_names, preprocessing->fit);
    preprocessing->crop_fraction =
        read_number(pretrained, "crop_pct", preprocessing->crop_fraction);
}

static void read_centre_crop(reader processor, whet_preprocessing *preprocessing)
{
    bool is_square = json_is_number(field(processor, "crop_size"));
    reader size = is_square ? processor : section(processor, "crop_size");
    int resized = preprocessing->height;
    preprocessing->width =
        read_count(size, is_square ? "crop_size" : "width", preprocessing->width);
    preprocessing->height = read_count(size, is_square ? "crop_size" : "height", resized);
    preprocessing->crop_fraction = (double)preprocessing->height / resized;
    preprocessing->fit = WHET_FIT_CROP;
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
    if (!is_resnet && json_is_true(field(processor, "do_center_crop")))
        read_centre_crop(processor, preprocessing);
    int resample = read_count(processor, "resample", PILLOW_BILINEAR);
    refuse_if(processor, "resample", resample != PILLOW_BILINEAR && resample != PILLOW_BICUBIC);
    preprocessing->filter = resample == PILLOW_BICUBIC ? WHET_FILTER_BICUBIC : WHET_FILTER_BILINEAR;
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

/* The depth is left for the tensors' names to tell. */
static void read_transformers(reader top, json_t *processor, wh_config *config)
{
    static const char *const types[] = {"resnet", "vit", "dinov2", NULL};
    static const char *const activations[][2] = {{"gelu", NULL}, {"relu", NULL}};
    bool is_resnet = read_choice(top, "model_type", types, 0) == 0;
    read_choice(top, "hidden_act", activations[is_resnet], 0);
    refuse_if(top, "downsample_in_first_stage",
              json_is_true(field(top, "downsample_in_first_stage")));
    refuse_if(top, "downsample_in_bottleneck",
              json_is_true(field(top, "downsample_in_bottleneck")));
    read_classes(top, "id2label", config);
    config->has_preprocessing = true;
    if (read_count(top, "num_channels", 3) == 1)
        config->preprocessing.channels = WHET_PIXEL_GREY;
    if (processor)
        read_processor((reader){processor, top.status}, is_resnet, &config->preprocessing);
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
    config->own_graph = !config->architecture;
    config->outline = field(own, "onnx");
    config->adapter_rank = read_count(own, "lora_rank", 0);
    config->task = read_task(own, config->task);
    config->fine_tuned = json_is_true(field(own, "fine_tuned"));
    read_classes(top, config->from_transformers ? "id2label" : "label_names", config);

    reader from = section(own, "preprocessing");
    whet_preprocessing *preprocessing = &config->preprocessing;
    config->has_preprocessing = true;
    preprocessing->width = read_count(from, "width", preprocessing->width);
    preprocessing->height = read_count(from, "height", preprocessing->height);
    preprocessing->fit = (whet_fit)read_choice(from, "fit", fit_names, preprocessing->fit);
    preprocessing->filter =
        (whet_filter)read_choice(from, "filter", filter_names, preprocessing->filter);
    preprocessing->channels =
        (whet_pixel_format)read_choice(from, "channels", channel_names, preprocessing->channels);
    preprocessing->crop_fraction = read_number(from, "crop_fraction", preprocessing->crop_fraction);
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
    if (field(top, "whet"))
        read_whet(top, config);
    else if (config->from_transformers)
        read_transformers(top, processor, config);
    else
        read_timm(top, config);
    if (status == WHET_OK && wh_preprocessing_validate(&config->preprocessing) != WHET_OK)
        status = WHET_BAD_FILE;
    return status;
}

/* ---- Writing ---- */

static json_t *triple_json(const whet_preprocessing *preprocessing, const double *triple,
                           double scale)
{
    const char *format = preprocessing->channels == WHET_PIXEL_GREY ? "[f]" : "[fff]";
    return json_pack(format, triple[0] / scale, triple[1] / scale, triple[2] / scale);
}

json_t *wh_preprocessing_json(const whet_preprocessing *preprocessing)
{
    const whet_preprocessing *p = preprocessing;
    return json_pack("{si si ss sf ss ss so so}", "width", p->width, "height", p->height, "fit",
                     fit_names[p->fit], "crop_fraction", p->crop_fraction, "filter",
                     filter_names[p->filter], "channels", channel_names[p->channels], "mean",
                     triple_json(p, p->mean, 1), "std", triple_json(p, p->std, 1));
}

static json_t *timm_json(const whet_model *model)
{
    const whet_preprocessing *p = &model->preprocessing;
    json_t *names = json_array();
    for (size_t i = 0; i < model->class_count; i++)
        json_array_append_new(names, json_string(model->classes[i]));
    if (json_array_size(names) != model->class_count) {
        json_decref(names);
        return NULL;
    }
    return json_pack(
        "{so sI so s{s[iii] ss ss sf so so sI}}", "architecture",
        wh_json_optional(model->architecture ? model->architecture->name : NULL), "num_classes",
        (json_int_t)model->class_count, "label_names", names, "pretrained_cfg", "input_size",
        wh_channel_count(p->channels), p->height, p->width, "interpolation",
        filter_names[p->filter], "crop_mode", timm_fit_names[p->fit], "crop_pct",
        p->fit == WHET_FIT_CROP ? p->crop_fraction : 1, "mean", triple_json(p, p->mean, 255), "std",
        triple_json(p, p->std, 255), "num_classes", (json_int_t)model->class_count);
}

static json_t *transformers_json(const whet_model *model)
{
    json_t *json = json_deep_copy(model->source_config);
    json_t *names = json_object();
    json_t *indices = json_object();
    int failed = json_object_set_new(json, "id2label", names) |
                 json_object_set_new(json, "label2id", indices);
    json_object_del(json, "num_labels");
    if (model->architecture->plan.patch && model->class_count)
        failed |= json_object_set_new(json, "architectures",
                                      json_pack("[s]", model->architecture->plan.layer_scale
                                                           ? "Dinov2ForImageClassification"
                                                           : "ViTForImageClassification"));
    for (size_t i = 0; !failed && i < model->class_count; i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        failed = json_object_set_new(names, index, json_string(model->classes[i])) |
                 json_object_set_new(indices, model->classes[i], json_integer((json_int_t)i));
    }
    if (!failed)
        return json;
    json_decref(json);
    return NULL;
}

json_t *wh_saved_config_json(const whet_model *model)
{
    json_t *json = model->source_config ? transformers_json(model) : timm_json(model);
    json_t *own =
        json_pack("{si so ss sb so}", "format_version", WH_FORMAT_VERSION, "architecture",
                  wh_json_optional(model->architecture ? model->architecture->name : NULL), "task",
                  wh_task_of(model->task)->name, "fine_tuned", model->fine_tuned, "preprocessing",
                  wh_preprocessing_json(&model->preprocessing));
    if (json_object_set_new(json, "whet", own) == 0)
        return json;
    json_decref(json);
    return NULL;
}

json_t *wh_config_json(const whet_model *model)
{
    json_t *json = wh_saved_config_json(model);
    json_t *own = json_object_get(json, "whet");
    if ((!model->kind->outline ||
         json_object_set_new(own, "onnx", model->kind->outline(model)) == 0) &&
        (!model->adapter_rank ||
         json_object_set_new(own, "lora_rank", json_integer(model->adapter_rank)) == 0))
        return json;
    json_decref(json);
    return NULL;
}

json_t *wh_processor_json(const whet_model *model)
{
    const whet_preprocessing *p = &model->preprocessing;
    bool crops = p->fit == WHET_FIT_CROP && p->width == p->height;
    json_t *size = crops ? json_pack("{si}", "shortest_edge", p->width)
                         : json_pack("{si si}", "height", p->height, "width", p->width);
    return json_pack("{ss so sf si so so}", "image_processor_type",
                     crops ? "ConvNextImageProcessor" : "ViTImageProcessor", "size", size,
                     "crop_pct", p->crop_fraction, "resample",
                     p->filter == WHET_FILTER_BICUBIC ? PILLOW_BICUBIC : PILLOW_BILINEAR,
                     "image_mean", triple_json(p, p->mean, 255), "image_std",
                     triple_json(p, p->std, 255));
}
