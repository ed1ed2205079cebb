/* What a run tells its user: what it understood, and why its result may not be trusted. */
#include "train/evaluation/findings.h"

#include "core/text.h"
#include "data/describe.h"

#include <math.h>
#include <stdarg.h>

static whet_status WH_PRINTF(3, 0)
    add_line(wh_findings *findings, whet_log_level level, const char *format, va_list values)
{
    json_t **lines = level == WHET_LOG_WARNING ? &findings->warnings : &findings->understood;
    char line[WH_MESSAGE_SIZE];
    wh_format_line(line, sizeof line, format, values);
    if (whet_device_rank(findings->device) == 0)
        wh_log(findings->device, level, "%s", line);
    wh_json_append(lines, wh_json_bytes(line));
    return *lines ? WHET_OK : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
}

whet_status wh_tell(wh_findings *findings, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    whet_status status = add_line(findings, WHET_LOG_INFO, format, values);
    va_end(values);
    return status;
}

whet_status wh_distrust(wh_findings *findings, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    whet_status status = add_line(findings, WHET_LOG_WARNING, format, values);
    va_end(values);
    return status;
}

static whet_status tell_variation(wh_findings *findings, const wh_loader_plan *plan)
{
    const wh_augmentation *augmentation = &plan->augmentation;
    if (plan->balanced && !augmentation->random_tile)
        WH_TRY(wh_tell(findings, "each class gets an equal share of every epoch (--balance)"));
    if (augmentation->flip_vertical)
        WH_TRY(wh_tell(findings, "training flips images upside down (--flip-vertical)"));
    if (augmentation->quarter_turns)
        WH_TRY(wh_tell(findings, "training turns images by quarters (--quarter-turns)"));
    if (augmentation->rotation > 0)
        WH_TRY(wh_tell(findings, "training rotates images by up to %g degrees (--rotate)",
                       augmentation->rotation * 180 / M_PI));
    if (augmentation->shift > 0)
        WH_TRY(wh_tell(findings, "training shifts images by up to %g%% (--shift)",
                       100 * augmentation->shift));
    if (augmentation->colour_jitter > 0 || !wh_varies_colours(augmentation))
        return WHET_OK;
    return wh_tell(findings,
                   "training varies brightness by up to %g%%, and contrast by up to %g%% "
                   "(--brightness, --contrast)",
                   100 * expm1(augmentation->brightness), 100 * expm1(augmentation->contrast));
}

static whet_status tell_sizing(wh_findings *findings, const wh_loader_plan *plan)
{
    const whet_preprocessing *input = &plan->preprocessing;
    const wh_augmentation *augmentation = &plan->augmentation;
    char fit[96] = "stretches each image";
    if (input->fit == WHET_FIT_LETTERBOX)
        strcpy(fit, "scales each image to fit, and pads it");
    else if (input->fit == WHET_FIT_STRETCH_CROP)
        snprintf(fit, sizeof fit, "stretches each image, keeping the middle %.0f%% of each side",
                 100 * input->crop_fraction);
    else if (input->fit == WHET_FIT_CROP)
        snprintf(fit, sizeof fit, "keeps the centre of each image, %.0f%% of its shorter side",
                 100 * input->crop_fraction);
    if (wh_is_tiled(input))
        WH_TRY(wh_tell(findings,
                       "the model takes tiles of %dx%d pixels, at each image's own scale (--tile)",
                       input->width, input->height));
    else
        WH_TRY(wh_tell(findings, "the model takes %dx%d pixels, and %s (--size, --fit)",
                       input->width, input->height, fit));
    if (augmentation->random_tile)
        WH_TRY(wh_tell(findings, "an epoch has %zu tiles, drawn so that rare classes are seen",
                       wh_epoch_size(plan)));
    if (augmentation->mosaic > 0)
        WH_TRY(wh_tell(findings,
                       "%.0f%% of the samples are mosaics of four images, until the last fifth of "
                       "the epochs (--mosaic)",
                       100 * augmentation->mosaic));
    if (augmentation->colour_jitter > 0)
        WH_TRY(wh_tell(findings, "training varies %scolours (--colour-jitter)",
                       augmentation->brightness > 0 ? "brightness and " : ""));
    WH_TRY(tell_variation(findings, plan));
    if (augmentation->random_zoom)
        return wh_tell(findings, "training scales and shifts images%s",
                       augmentation->random_flip ? ", and flips them (--no-crop, --no-flip)"
                                                 : " (--no-crop)");
    if (augmentation->random_crop)
        return wh_tell(findings, "training takes random crops of %.0f%% to 100%% of the area%s",
                       100 * augmentation->crop_area,
                       augmentation->random_flip ? ", and flips (--no-crop, --no-flip)"
                                                 : " (--no-crop)");
    return augmentation->random_flip ? wh_tell(findings, "training flips images (--no-flip)")
                                     : WHET_OK;
}

static whet_status repeat_description(wh_findings *findings, const json_t *description,
                                      const wh_loader_plan *plan)
{
    size_t index;
    const json_t *line;
    json_array_foreach (json_object_get(description, "summary"), index, line)
        WH_TRY(wh_tell(findings, "%s", json_string_value(line)));
    WH_TRY(tell_sizing(findings, plan));
    json_array_foreach (json_object_get(description, "warnings"), index, line)
        WH_TRY(wh_distrust(findings, "%s", json_string_value(line)));
    return WHET_OK;
}

whet_status wh_find_in_data(wh_findings *findings, wh_loader_plan *plan, bool for_training)
{
    wh_inspection images;
    unsigned splits = 1U << plan->split | (unsigned)for_training << WHET_SPLIT_VALIDATION;
    WH_TRY(wh_inspect_images(&images, plan->data, splits, &plan->preprocessing));
    WH_TRY(wh_check_readable(&images));
    plan->deep = images.deep > 0;
    findings->understood = json_array();
    findings->warnings = json_array();
    json_t *description = wh_describe_dataset(plan->data, &images, for_training);
    whet_status status = description && findings->understood && findings->warnings
                             ? repeat_description(findings, description, plan)
                             : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    json_decref(description);
    return status;
}

void wh_findings_release(wh_findings *findings)
{
    json_decref(findings->understood);
    json_decref(findings->warnings);
}

/* Guessing has a cross-entropy of the logarithm of the number of classes. */
bool wh_has_exploded(const wh_task *task, double loss, size_t classes)
{
    return !(loss < 4 * fmax(fmax(log((double)classes), 1), task->guessing_loss));
}

/* On few images, guessing beats the baseline by luck. This is the margin that it passes one time in
 * twenty. */
static double margin_of_luck(const wh_task *task, double baseline, double images)
{
    return task->least_gain > 0 ? task->least_gain
                                : 1.645 * sqrt(baseline * (1 - baseline) / images);
}

whet_status wh_judge_metrics(wh_findings *findings, const wh_task *task, const json_t *metrics,
                             const char *remedy)
{
    size_t present = 0;
    wh_name_list missed = {0};
    size_t index;
    const json_t *row;
    json_array_foreach (json_object_get(metrics, "classes"), index, row) {
        present += wh_json_get(row, "count") > 0;
        if (wh_json_get(row, "count") > 0 &&
            (task->numbers ? wh_json_get(row, task->score.key) <= task->least_gain
                           : isnan(wh_json_get(row, "precision"))))
            wh_list_name(&missed, json_string_value(json_object_get(row, "label")));
    }
    double images = wh_json_get(metrics, "count");
    double score = wh_json_get(metrics, task->score.key);
    double baseline = wh_json_get(metrics, "baseline");
    if (present == 0)
        return wh_distrust(findings,
                           "no class was counted, as the images have no labels or all their pixels "
                           "are ignored; check the labels%s",
                           task->masks ? " and --ignore-label" : "");
    if (score < 1 && baseline < 1 && score <= baseline + margin_of_luck(task, baseline, images))
        WH_TRY(wh_distrust(findings, "the %s of %.3f on %.0f images is %s than the %.3f of %s; %s",
                           task->score.title, score, images,
                           score <= baseline + 1e-6 ? "no better" : "not clearly better", baseline,
                           wh_constant_answer(task), remedy));
    if (missed.count && task->numbers)
        return missed.count == present
                   ? WHET_OK
                   : wh_distrust(findings,
                                 "these values are predicted little better than by %s: %s",
                                 wh_constant_answer(task), missed.text);
    if (missed.count && task->head == WH_PATCH_HEAD)
        return wh_distrust(findings,
                           "no image was found %s; check that they are taken as the "
                           "training images were, or try a larger --size or --tile",
                           missed.text);
    if (missed.count)
        WH_TRY(wh_distrust(findings,
                           "these classes are never predicted: %s; fine-tune with more images of "
                           "them, more --epochs, --balance or --class-weights balanced",
                           missed.text));
    return WHET_OK;
}
