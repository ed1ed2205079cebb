/* Writes a config.json that timm, transformers and whet all read, and transformers' processor. */
#include "model/files/config.h"
#include "model/scales.h"

static json_t *triple_json(const whet_preprocessing *preprocessing, const double *triple,
                           double scale)
{
    const char *format = preprocessing->channels == WHET_PIXEL_GREY ? "[f]" : "[fff]";
    return json_pack(format, triple[0] / scale, triple[1] / scale, triple[2] / scale);
}

json_t *wh_preprocessing_json(const whet_preprocessing *preprocessing)
{
    const whet_preprocessing *p = preprocessing;
    json_t *json =
        json_pack("{si si ss sf ss ss so so}", "width", p->width, "height", p->height, "fit",
                  wh_fit_names[p->fit], "crop_fraction", p->crop_fraction, "filter",
                  wh_filter_names[p->filter], "channels", wh_channel_names[p->channels], "mean",
                  triple_json(p, p->mean, 1), "std", triple_json(p, p->std, 1));
    if (p->padding > 0)
        wh_json_set(&json, "padding", json_real(p->padding));
    if (wh_has_levels(p))
        wh_json_set(&json, "levels", json_pack("[ff]", p->levels[0], p->levels[1]));
    return json;
}

/* The height and width that a ViT's positions were learnt for. */
static json_t *image_size_json(const wh_plan *plan)
{
    return json_pack("[ii]", plan->patch * plan->grid[0], plan->patch * plan->grid[1]);
}

/* What timm needs to build the network, beyond its name and classes. */
static json_t *with_model_args(json_t *json, const whet_model *model)
{
    if (!model->architecture || (!model->architecture->plan.patch && model->variant.channels == 3))
        return json;
    json_t *args = json_pack("{sI}", "in_chans", (json_int_t)model->variant.channels);
    if (model->architecture->plan.patch)
        wh_json_set(&args, "img_size", image_size_json(&model->architecture->plan));
    wh_json_set(&json, "model_args", args);
    if (model->variant.epsilon > 0)
        wh_json_set(&json, "layer_norm_eps", json_real(model->variant.epsilon));
    return json;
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
    return json_pack("{so sI so s{s[iii] ss ss sf so so sI}}", "architecture",
                     wh_json_optional(model->architecture ? model->architecture->name : NULL),
                     "num_classes", (json_int_t)model->class_count, "label_names", names,
                     "pretrained_cfg", "input_size", wh_channel_count(p->channels), p->height,
                     p->width, "interpolation", wh_filter_names[p->filter], "crop_mode",
                     wh_timm_fit_names[p->fit], "crop_pct", wh_crops(p) ? p->crop_fraction : 1,
                     "mean", triple_json(p, p->mean, 255), "std", triple_json(p, p->std, 255),
                     "num_classes", (json_int_t)model->class_count);
}

static void set_labels(json_t **json, const whet_model *model)
{
    json_t *names = json_object();
    json_t *indices = json_object();
    for (size_t i = 0; i < model->class_count; i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        wh_json_set(&names, index, json_string(model->classes[i]));
        wh_json_set(&indices, model->classes[i], json_integer((json_int_t)i));
    }
    wh_json_set(json, "id2label", names);
    wh_json_set(json, "label2id", indices);
    json_object_del(*json, "num_labels");
}

static json_t *transformers_json(const whet_model *model)
{
    const wh_plan *plan = &model->architecture->plan;
    json_t *json = json_deep_copy(model->source_config);
    if (plan->patch && !plan->layer_scale) {
        /* transformers' ViT takes exactly this size, even if it is no multiple of the patch's. */
        const whet_preprocessing *p = &model->preprocessing;
        bool fits =
            p->height / plan->patch == plan->grid[0] && p->width / plan->patch == plan->grid[1];
        wh_json_set(&json, "image_size",
                    !fits                   ? image_size_json(plan)
                    : p->width == p->height ? json_integer(p->width)
                                            : json_pack("[ii]", p->height, p->width));
    }
    /* Another program's regression keeps the labels and the problem type that it came with. */
    if (model->class_count || !wh_has_head(model))
        set_labels(&json, model);
    if (!model->class_count || wh_finds_boxes(model->task))
        return json;
    wh_json_set(&json, "problem_type",
                json_string(wh_predicts_numbers(model->task) ? "regression"
                            : wh_task_of(model->task)->independent_classes
                                ? "multi_label_classification"
                                : "single_label_classification"));
    wh_json_set(&json, "architectures",
                json_pack("[s]", !plan->patch        ? "ResNetForImageClassification"
                                 : plan->layer_scale ? "Dinov2ForImageClassification"
                                                     : "ViTForImageClassification"));
    return json;
}

json_t *wh_saved_config_json(const whet_model *model)
{
    json_t *json =
        model->source_config ? transformers_json(model) : with_model_args(timm_json(model), model);
    json_t *own =
        json_pack("{si so ss sb so}", "format_version", WH_FORMAT_VERSION, "architecture",
                  wh_json_optional(model->architecture ? model->architecture->name : NULL), "task",
                  wh_task_of(model->task)->name, "fine_tuned", model->fine_tuned, "preprocessing",
                  wh_preprocessing_json(&model->preprocessing));
    if (model->threshold > 0)
        wh_json_set(&own, "threshold", json_real(model->threshold));
    if (model->novelty)
        wh_json_set(&own, "novelty", json_deep_copy(model->novelty));
    if (model->scales)
        wh_json_set(&own, "scales", wh_scales_json(model));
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
        (!model->scales || json_object_set_new(own, "scales_folded", json_false()) == 0) &&
        (!model->adapter_rank ||
         json_object_set_new(own, "lora_rank", json_integer(model->adapter_rank)) == 0))
        return json;
    json_decref(json);
    return NULL;
}

static json_t *sides_json(double height, double width)
{
    return json_pack("{si si}", "height", (int)height, "width", (int)width);
}

/* Each of transformers' processors has its own way of sizing. None has a letterbox. */
static json_t *sizing_json(const whet_preprocessing *p)
{
    /* From this size on, ConvNeXt's stretches. */
    enum { LARGEST_CROP = 383 };
    if (!wh_crops(p))
        return json_pack("{ss so}", "image_processor_type", "ViTImageProcessor", "size",
                         sides_json(p->height, p->width));
    if (p->fit == WHET_FIT_CROP && p->width == p->height && p->width <= LARGEST_CROP)
        return json_pack("{ss s{si} sf}", "image_processor_type", "ConvNextImageProcessor", "size",
                         "shortest_edge", p->width, "crop_pct", p->crop_fraction);
    double down = p->height / p->crop_fraction;
    double across = p->width / p->crop_fraction;
    bool stretches = p->fit == WHET_FIT_STRETCH_CROP || p->width != p->height;
    return json_pack("{ss so sb so}", "image_processor_type",
                     stretches ? "DeiTImageProcessor" : "BitImageProcessor", "size",
                     stretches ? sides_json(down, across)
                               : json_pack("{si}", "shortest_edge", (int)down),
                     "do_center_crop", true, "crop_size", sides_json(p->height, p->width));
}

/* A letterbox keeps an image's shape, as these processors do with a largest size. */
static json_t *detector_sizing_json(const whet_preprocessing *p)
{
    bool fits_inside = p->fit == WHET_FIT_LETTERBOX;
    return json_pack("{ss sb sb s{si si}}", "image_processor_type", "DetrImageProcessor",
                     "do_normalize", true, "do_pad", fits_inside, "size",
                     fits_inside ? "max_height" : "height", p->height,
                     fits_inside ? "max_width" : "width", p->width);
}

json_t *wh_processor_json(const whet_model *model)
{
    const whet_preprocessing *p = &model->preprocessing;
    json_t *json = wh_finds_boxes(model->task) ? detector_sizing_json(p) : sizing_json(p);
    wh_json_set(
        &json, "resample",
        json_integer(p->filter == WHET_FILTER_BICUBIC ? WH_PILLOW_BICUBIC : WH_PILLOW_BILINEAR));
    wh_json_set(&json, "do_convert_rgb", json_boolean(p->channels != WHET_PIXEL_GREY));
    wh_json_set(&json, "image_mean", triple_json(p, p->mean, 255));
    wh_json_set(&json, "image_std", triple_json(p, p->std, 255));
    return json;
}
