/* What `whet predict` makes of a regression's result: a number under each of the model's names. */
#include "predict.h"

#include <math.h>

static void print_as_json(const whet_model *model, const char *path, const float *values)
{
    json_t *numbers = json_array();
    json_t *labels = json_array();
    for (size_t i = 0; i < whet_model_class_count(model); i++) {
        json_array_append_new(numbers, json_real(values[i]));
        json_array_append_new(labels, json_string(whet_model_class_name(model, i)));
    }
    print_json(
        json_pack("{so so so}", "file", json_path(path), "values", numbers, "labels", labels));
}

static void print_as_text(const whet_model *model, const char *path, const float *values)
{
    print_plain(path);
    for (size_t i = 0; i < whet_model_class_count(model); i++) {
        printf("\n  %10.6g  ", values[i]);
        print_plain(whet_model_class_name(model, i));
    }
    putchar('\n');
}

int print_values(const job *work, const whet_result *result, size_t sample, const char *path)
{
    whet_tensor all;
    TRY(whet_result_get(result, "values", &all));
    size_t count = whet_model_class_count(work->model);
    const float *values = (const float *)all.data + sample * count;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return failure("the values of %s are not finite; if its pixels are, try --precision "
                           "bf16 or f32",
                           path);
    if (work->given.csv)
        print_csv_numbers(path, values, count);
    else
        (work->given.json ? print_as_json : print_as_text)(work->model, path, values);
    return EXIT_DONE;
}
