/* Object detection: a box and a class for each object, scored by COCO's average precision. */
#include "tasks/detect/boxes.h"
#include "tasks/detect/heads.h"
#include "tasks/detect/metrics.h"
#include "tasks/detect/select.h"

#include <math.h>

static const wh_detection_head *const heads[] = {&wh_dense_head, &wh_set_head};

/* One without any evidence is taken for the first, which then says what is missing. */
static const wh_detection_head *head_of(const wh_task_values *values)
{
    for (size_t i = 1; i < WH_COUNT(heads); i++)
        if (wh_task_value(values, heads[i]->evidence))
            return heads[i];
    return heads[0];
}

static bool is_sound(whet_graph *graph, const wh_task_values *values)
{
    if (wh_graph_ok(graph))
        wh_graph_record(graph, head_of(values)->check(values));
    return wh_graph_ok(graph);
}

static whet_value *candidates(whet_graph *graph, const wh_task_values *values)
{
    return is_sound(graph, values) ? head_of(values)->candidates(graph, values) : NULL;
}

/* Squared, so that the thousands of empty places do not outweigh the objects. */
static whet_value *squared_scores(whet_graph *graph, const wh_task_values *values)
{
    whet_value *scores = whet_op_slice(graph, candidates(graph, values), 2, 4, 1);
    return whet_op_multiply(graph, scores, scores);
}

static void add_outputs(whet_graph *graph, const wh_task_values *values)
{
    wh_offer_output(graph, wh_candidates_name(head_of(values)->overlap), candidates(graph, values));
}

static wh_losses losses(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options)
{
    return is_sound(graph, values) ? head_of(values)->losses(graph, values, options)
                                   : (wh_losses){NULL, NULL};
}

static void count(const wh_counter *counter, const wh_task_values *values)
{
    wh_count_candidates(counter, candidates(counter->graph, values), head_of(values)->overlap);
}

static double baseline(const wh_tally *tally)
{
    return 0;
}

static bool is_mistake(const wh_tally *tally, size_t sample)
{
    return wh_detection_errors(tally, sample) > 0;
}

/* A box that is not ordinary is dotted. */
static void outline(const wh_canvas *canvas, const float *box, size_t class, bool dotted)
{
    uint32_t colour = whet_class_colour(class + wh_task_detect.report.first_colour);
    int left = (int)box[0];
    int top = (int)box[1];
    int right = (int)ceilf(box[2]);
    int bottom = (int)ceilf(box[3]);
    for (int y = top; y < WH_MIN(bottom, canvas->height); y++) {
        for (int x = left; x < WH_MIN(right, canvas->width); x++) {
            bool is_edge = x < left + 2 || x >= right - 2 || y < top + 2 || y >= bottom - 2;
            uint8_t *pixel = canvas->pixels + 3 * ((ptrdiff_t)y * canvas->width + x);
            for (int channel = 0; is_edge && !(dotted && (x + y) / 3 % 2) && channel < 3; channel++)
                pixel[channel] = (uint8_t)(colour >> (16 - 8 * channel));
        }
    }
}

static whet_status draw_truth(const wh_canvas *canvas, const wh_annotation *annotation,
                              const wh_affine *image_to_canvas)
{
    for (size_t i = 0; i < annotation->object_count; i++) {
        const wh_object *object = &annotation->objects[i];
        float box[4];
        wh_move_box(box, object->box, image_to_canvas);
        outline(canvas, box, (size_t)annotation->model_classes[object->label],
                object->kind != WHET_BOX_ORDINARY);
    }
    return WHET_OK;
}

static whet_status draw_prediction(const wh_canvas *canvas, const wh_named_tensors *outputs,
                                   const wh_affine *canvas_to_input)
{
    wh_candidates from;
    wh_detection *detections;
    size_t found;
    WH_TRY(wh_find_candidates(&from, outputs, 0));
    WH_TRY(wh_select_detections(&detections, &found, &from, canvas->threshold, SIZE_MAX,
                                canvas_to_input));
    while (found-- > 0)
        outline(canvas, detections[found].box, (size_t)detections[found].class, false);
    free(detections);
    return WHET_OK;
}

const wh_task wh_task_detect = {
    .name = "detect",
    .batch_size = 8,
    .epochs = 30,
    .head = WH_BOX_HEAD,
    .independent_classes = true,
    .boxes = true,
    .spatial_targets = true,
    .targets = {{
        .name = "objects",
        .dtype = WHET_F32,
        .axes = {WH_AXIS_OBJECTS, WH_OBJECT_COLUMNS},
        .write = wh_write_objects,
        .move = wh_move_objects,
        .check = wh_check_objects,
        .synthesise = wh_synthetic_object,
    }},
    .add_outputs = add_outputs,
    .answers = squared_scores,
    .losses = losses,
    .size_tally = wh_size_detection_tally,
    .count = count,
    .count_image = wh_tally_detected_image,
    .add_metrics = wh_add_detection_metrics,
    .score = {"map", "average precision"},
    .baseline = baseline,
    .constant_answer = "finding nothing",
    .least_gain = 0.05,
    .guessing_loss = 25,
    .passes.first = wh_tally_detections,
    .report.counted = "Objects",
    .report.class_metric = {"average_precision", "AP"},
    .report.most_mistakes = 8,
    .report.is_mistake = is_mistake,
    .report.errors = wh_detection_errors,
    .report.picture = "boxes",
    .report.side = 320,
    .report.first_colour = 1,
    .report.draw_truth = draw_truth,
    .report.draw_prediction = draw_prediction,
};
