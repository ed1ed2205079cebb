/* Regression: one or more numbers for each image, by their squared errors in standard deviations,
 * scored by R². Values and targets are in the user's units. A target of NaN was not measured. */
#include "tasks/task.h"

#include <math.h>

enum { PREDICTIONS = WH_TASK_RECORDS };

static void write_values(void *out, const wh_annotation *annotation, const wh_affine *map,
                         const wh_batch_sizes *sizes)
{
    float *values = out;
    for (int64_t i = 0; i < sizes->classes; i++)
        values[i] = NAN;
    for (size_t i = 0; i < annotation->label_count; i++)
        values[wh_label_of(annotation, i)] = annotation->values[i];
}

static whet_status check_values(const whet_tensor *tensor, size_t classes, int64_t ignore_label)
{
    WH_REQUIRE(tensor->dtype == WHET_F32, "the targets are %s; regression takes f32",
               wh_dtype_name(tensor->dtype));
    WH_REQUIRE(ignore_label == -1, "regression has no ignore_label; a target of NaN is left out");
    wh_shape shape = wh_tensor_shape(tensor);
    for (int64_t i = 0; tensor->memory == WHET_MEMORY_HOST && i < wh_shape_count(&shape); i++)
        WH_REQUIRE(!isinf(((const float *)tensor->data)[i]), "target %lld is infinite",
                   (long long)i);
    return WHET_OK;
}

static double synthetic_value(double draw, int64_t index, const wh_batch_sizes *sizes)
{
    return 2 * draw - 1;
}

static void add_outputs(whet_graph *graph, const wh_task_values *values)
{
    wh_offer_output(graph, "values", wh_task_value(values, "logits"));
}

static wh_losses losses(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options)
{
    whet_value *predicted = wh_task_value(values, "logits");
    whet_value *truth = wh_task_value(values, "values");
    whet_value *deviations = wh_task_value(values, "deviations");
    if (predicted && truth && !wh_shape_equal(&predicted->shape, &truth->shape))
        wh_graph_record(graph,
                        WH_FAIL(WHET_INVALID_ARGUMENT,
                                "the targets have shape %s, and the model's values %s",
                                wh_show(&truth->shape).text, wh_show(&predicted->shape).text));
    if (!predicted || !wh_graph_ok(graph))
        return (wh_losses){NULL, NULL};
    whet_value *weights = WH_MAP(graph, is_finite, truth);
    /* A NaN would reach the gradient even with a weight of 0. */
    truth = WH_MAP(graph, select, weights, truth, wh_number(graph, 0));
    whet_value *error = WH_MAP(graph, multiply, WH_MAP(graph, subtract, predicted, truth), weights);
    if (deviations)
        error = WH_MAP(graph, divide, error, deviations);
    if (options->class_weights)
        weights = WH_MAP(graph, multiply, weights, options->class_weights);
    return (wh_losses){WH_MAP(graph, multiply, WH_MAP(graph, multiply, error, error), weights),
                       weights};
}

static whet_status size_tally(wh_tally *tally)
{
    tally->sizes[PREDICTIONS] = tally->samples * tally->classes;
    return WHET_OK;
}

static void count(const wh_counter *counter, const wh_task_values *values)
{
    wh_count_record(counter, "values", wh_task_value(values, "logits"));
}

static wh_point point_at(const wh_tally *tally, size_t sample, size_t index)
{
    const wh_annotation *annotation = &tally->annotations[sample];
    size_t place = sample * tally->classes + wh_label_of(annotation, index);
    return (wh_point){annotation->values[index], wh_tally_of(tally, PREDICTIONS)[place]};
}

static bool point(wh_point *found, const wh_tally *tally, size_t sample, size_t class)
{
    for (size_t i = 0; i < tally->annotations[sample].label_count; i++) {
        if (wh_label_of(&tally->annotations[sample], i) == class) {
            *found = point_at(tally, sample, i);
            return true;
        }
    }
    return false;
}

typedef struct error_sums {
    double count;
    double mean;   /* of the true values, */
    double spread; /* and the sum of their squared distances from it */
    double absolute;
    double squared;
} error_sums;

/* The mean and the spread follow Welford, since sums of squares cancel where the mean is large. */
static void add_errors(error_sums *by_class, const wh_tally *tally)
{
    for (size_t sample = 0; sample < tally->samples; sample++) {
        for (size_t i = 0; i < tally->annotations[sample].label_count; i++) {
            error_sums *own = &by_class[wh_label_of(&tally->annotations[sample], i)];
            wh_point pair = point_at(tally, sample, i);
            double distance = pair.x - own->mean;
            own->mean += distance / ++own->count;
            own->spread += distance * (pair.x - own->mean);
            own->absolute += fabs(pair.y - pair.x);
            own->squared += (pair.y - pair.x) * (pair.y - pair.x);
        }
    }
}

/* As in scikit-learn, one image has none, and true values that never vary give 1 or 0. */
static double r_squared(const error_sums *own)
{
    return own->count < 2    ? NAN
           : own->spread > 0 ? 1 - own->squared / own->spread
                             : (double)(own->squared == 0);
}

/* Each metric is the plain mean of the classes', which is scikit-learn's "uniform_average". */
static void add_metrics(json_t **metrics, const wh_tally *tally)
{
    static const char *const keys[] = {"r2", "mae", "rmse"};
    double totals[WH_COUNT(keys)] = {0};
    double counts[WH_COUNT(keys)] = {0};
    error_sums *by_class = wh_allocate(tally->classes, sizeof *by_class);
    json_t *classes = by_class ? json_array() : NULL;
    if (by_class)
        add_errors(by_class, tally);
    for (size_t i = 0; by_class && i < tally->classes; i++) {
        const error_sums *own = &by_class[i];
        if (own->count == 0)
            continue;
        double figures[] = {r_squared(own), own->absolute / own->count,
                            sqrt(own->squared / own->count)};
        json_t *row =
            json_pack("{ss sI}", "label", tally->class_names[i], "count", (json_int_t)own->count);
        for (size_t j = 0; j < WH_COUNT(keys); j++) {
            wh_json_set(&row, keys[j], wh_json_number(figures[j]));
            totals[j] += isnan(figures[j]) ? 0 : figures[j];
            counts[j] += !isnan(figures[j]);
        }
        wh_json_append(&classes, row);
    }
    for (size_t j = 0; j < WH_COUNT(keys); j++)
        wh_json_set(metrics, keys[j], wh_json_number(totals[j] / counts[j]));
    wh_json_set(metrics, "classes", classes);
    free(by_class);
}

static double baseline(const wh_tally *tally)
{
    return 0;
}

static json_t *words(const wh_tally *tally, size_t sample, bool predicted)
{
    const wh_annotation *annotation = &tally->annotations[sample];
    json_t *list = json_array();
    for (size_t i = 0; i < annotation->label_count; i++) {
        wh_point pair = point_at(tally, sample, i);
        wh_json_append(&list,
                       json_sprintf("%s %.6g", tally->class_names[wh_label_of(annotation, i)],
                                    predicted ? pair.y : pair.x));
    }
    return list;
}

const wh_task wh_task_regress = {
    .name = "regress",
    .batch_size = 32,
    .epochs = 30,
    .head = WH_IMAGE_HEAD,
    .independent_classes = true,
    .numbers = true,
    .targets = {{
        .name = "values",
        .dtype = WHET_F32,
        .axes = {WH_AXIS_CLASSES},
        .write = write_values,
        .check = check_values,
        .synthesise = synthetic_value,
    }},
    .add_outputs = add_outputs,
    .losses = losses,
    .size_tally = size_tally,
    .count = count,
    .add_metrics = add_metrics,
    .score = {"r2", "R²"},
    .baseline = baseline,
    .constant_answer = "always giving the mean",
    .least_gain = 0.1,
    .report.counted = "Images",
    .report.class_metric = {"r2", "R²"},
    .report.most_mistakes = 12,
    .report.words = words,
    .report.point = point,
};
