/* ONNX's Resize and Upsample: every mode is a table of weights for each axis that changes. */
#include "onnx/operators/operators.h"
#include "ops/sampling/resample.h"

#include <math.h>

typedef struct resized_axis {
    int64_t inputs;
    int64_t outputs;
    double scale;
    double exact_outputs; /* before rounding */
    double start;         /* of the region of interest, as a share of the axis */
    double end;
} resized_axis;

/* Upsample, and Resize before opset 11, have no attributes for coordinates or rounding. */
static bool is_old(const wh_call *call)
{
    return call->variant || call->opset < 11;
}

static bool is_set(const wh_call *call, const char *name, const char *otherwise, const char *value)
{
    return strcmp(wh_onnx_text(call->node, name, otherwise), value) == 0;
}

static bool transforms(const wh_call *call, const char *how)
{
    return is_set(call, "coordinate_transformation_mode",
                  is_old(call) ? "asymmetric" : "half_pixel", how);
}

static double source_position(const wh_call *call, const resized_axis *along, double output)
{
    double last = (double)(along->inputs - 1);
    if (transforms(call, "asymmetric"))
        return output / along->scale;
    if (transforms(call, "align_corners"))
        return along->outputs > 1 ? output * last / (double)(along->outputs - 1) : 0;
    if (transforms(call, "tf_half_pixel_for_nn"))
        return (output + 0.5) / along->scale;
    if (transforms(call, "tf_crop_and_resize"))
        return last * (along->start +
                       (along->end - along->start) *
                           (along->outputs > 1 ? output / (along->exact_outputs - 1) : 0.5));
    if (transforms(call, "pytorch_half_pixel") && along->outputs == 1)
        return 0;
    double shift =
        transforms(call, "half_pixel_symmetric")
            ? (double)along->inputs / 2 * (1 - (double)along->outputs / along->exact_outputs)
            : 0;
    return shift + (output + 0.5) / along->scale - 0.5;
}

/* In f32, like the runtimes, since a rounding decides which pixel it is. */
static int64_t nearest(const wh_call *call, const resized_axis *along, float position)
{
    const char *how = is_old(call) ? (along->scale < 1 ? "ceil" : "floor")
                                   : wh_onnx_text(call->node, "nearest_mode", "round_prefer_floor");
    float rounded = strcmp(how, "floor") == 0               ? floorf(position)
                    : strcmp(how, "ceil") == 0              ? ceilf(position)
                    : strcmp(how, "round_prefer_ceil") == 0 ? floorf(position + 0.5F)
                                                            : ceilf(position - 0.5F);
    return (int64_t)fminf(fmaxf(rounded, 0), (float)(along->inputs - 1));
}

typedef struct filter {
    bool cubic;
    double a;
    double sharpness; /* below 1 when it is widened against aliasing */
    int64_t radius;
    bool excludes_outside; /* otherwise a tap past an edge reads the pixel at that edge */
} filter;

static double tap_weight(const filter *kernel, const resized_axis *along, double position,
                         int64_t at)
{
    double distance = fabs((double)at - position) * kernel->sharpness;
    if (kernel->excludes_outside && (at < 0 || at >= along->inputs))
        return 0;
    return kernel->cubic ? wh_cubic_weight(distance, kernel->a) : fmax(1 - distance, 0);
}

static void add_row(const wh_table *table, int64_t output, const filter *kernel,
                    const resized_axis *along, double position)
{
    int64_t first = (int64_t)floor(position) - kernel->radius + 1;
    double total = 0;
    for (int64_t at = first; at < first + 2 * kernel->radius; at++)
        total += tap_weight(kernel, along, position, at);
    wh_table_start(table, output, WH_MAX(first, 0), along->inputs);
    for (int64_t at = first; total != 0 && at < first + 2 * kernel->radius; at++)
        wh_table_add(table, output, WH_MIN(WH_MAX(at, 0), along->inputs - 1),
                     tap_weight(kernel, along, position, at) / total);
}

/* `inside` gets -1 for each output that falls outside the image. */
static wh_table make_table(wh_call *call, const resized_axis *along, wh_term *inside)
{
    bool picks = is_set(call, "mode", "nearest", "nearest");
    filter kernel = {is_set(call, "mode", "", "cubic"),
                     wh_onnx_float(call->node, "cubic_coeff_a", -0.75F),
                     wh_onnx_int(call->node, "antialias", 0) ? fmin(along->scale, 1) : 1, 0,
                     wh_onnx_int(call->node, "exclude_outside", 0)};
    kernel.radius = (int64_t)ceil((kernel.cubic ? 2 : 1) / kernel.sharpness);
    wh_table table = wh_new_table(call->graph, along->outputs,
                                  picks ? 1 : WH_MIN(2 * kernel.radius, along->inputs));
    for (int64_t i = 0; table.rows && i < along->outputs; i++) {
        double position = source_position(call, along, (double)i);
        if (transforms(call, "tf_crop_and_resize") &&
            !(position >= 0 && position <= (double)(along->inputs - 1)))
            inside->numbers[i] = -1;
        else if (picks)
            wh_table_pick(&table, i, nearest(call, along, (float)position));
        else
            add_row(&table, i, &kernel, along, position);
    }
    return table;
}

static void fit_aspect_ratio(const wh_call *call, resized_axis *all, unsigned listed)
{
    bool shrinks = is_set(call, "keep_aspect_ratio_policy", "", "not_larger");
    double scale = shrinks ? INFINITY : 0;
    for (int axis = 0; axis < WHET_MAX_RANK; axis++)
        if (listed >> axis & 1)
            scale = shrinks ? fmin(scale, all[axis].scale) : fmax(scale, all[axis].scale);
    for (int axis = 0; axis < WHET_MAX_RANK; axis++) {
        if (listed >> axis & 1) {
            all[axis].scale = scale;
            all[axis].exact_outputs = scale * (double)all[axis].inputs;
            all[axis].outputs = (int64_t)fmin(all[axis].exact_outputs + 0.5, 0x1p40);
        }
    }
}

static wh_term *read_axes(wh_call *call, resized_axis *all)
{
    wh_term *x = call->in[0];
    wh_term *axes = wh_term_setting(call, WH_ABSENT, "axes");
    wh_term *region = transforms(call, "tf_crop_and_resize") ? call->in[1] : NULL;
    bool sized = !is_old(call) && call->in[3] && wh_term_count(call->in[3]) > 0;
    wh_term *list = wh_term_setting(call, is_old(call) ? 1 : sized ? 3 : 2, "scales");
    int64_t count = axes ? wh_term_count(axes) : x->shape.rank;
    for (int axis = 0; axis < x->shape.rank; axis++)
        all[axis] = (resized_axis){
            x->shape.dim[axis], x->shape.dim[axis], 1, (double)x->shape.dim[axis], 0, 1};
    WH_NEED(call,
            wh_term_count(x) > 0 && list && wh_term_count(list) == count &&
                (!region || wh_term_count(region) == 2 * count),
            "it needs a scale or a size for each of %lld axes", (long long)count);
    unsigned listed = 0;
    for (int64_t i = 0; i < count; i++) {
        int axis = wh_term_axis(call, axes ? wh_term_int(axes, i) : i, x->shape.rank);
        resized_axis *along = &all[axis];
        WH_NEED(call, list->numbers[i] > 0 && list->numbers[i] < 0x1p31,
                "it has the scale or size %g", list->numbers[i]);
        listed |= 1U << axis;
        along->start = region ? region->numbers[i] : 0;
        along->end = region ? region->numbers[count + i] : 1;
        along->scale = sized ? list->numbers[i] / (double)along->inputs : list->numbers[i];
        along->exact_outputs =
            sized ? list->numbers[i] : (float)(along->scale * (double)along->inputs);
        along->outputs = (int64_t)along->exact_outputs;
        WH_NEED(call, along->outputs > 0, "it leaves nothing of axis %d", axis);
    }
    if (sized && !is_set(call, "keep_aspect_ratio_policy", "stretch", "stretch"))
        fit_aspect_ratio(call, all, listed);
    return x;
}

static wh_term *resize(wh_call *call)
{
    resized_axis all[WHET_MAX_RANK] = {0};
    wh_table tables[WHET_MAX_RANK];
    wh_term *inside[WHET_MAX_RANK] = {NULL};
    whet_value *x = wh_term_value(call, read_axes(call, all));
    int rank = call->in[0]->shape.rank;
    for (int axis = 0; wh_graph_ok(call->graph) && axis < rank; axis++) {
        if (all[axis].scale == 1 && all[axis].start == 0 && all[axis].end == 1)
            continue;
        call->touched |= 1U << axis;
        inside[axis] = wh_term_known(call, WH_ONNX_INT64, WH_SHAPE(all[axis].outputs));
        tables[axis] = make_table(call, &all[axis], inside[axis]);
    }
    bool as_image = rank == 4 && inside[2] && inside[3];
    if (as_image)
        x = wh_resample_image(call->graph, x, &tables[2], &tables[3]);
    for (int axis = 0; axis < (as_image ? 2 : rank); axis++)
        if (inside[axis])
            x = wh_resample_axis(call->graph, x, axis, &tables[axis]);
    wh_term *y = wh_term_of(call, call->in[0]->type, x);
    for (int axis = 0; transforms(call, "tf_crop_and_resize") && axis < rank; axis++)
        if (inside[axis])
            y = wh_term_fill(call, y, axis, inside[axis],
                             WH_FLOAT(call, wh_onnx_float(call->node, "extrapolation_value", 0)));
    return y;
}

/* clang-format off */
const wh_onnx_operator wh_onnx_resizings[] = {
    {"Resize", resize, 1, 4,
     "mode:s=nearest|linear|cubic antialias:i axes:I cubic_coeff_a:f exclude_outside:i extrapolation_value:f "
     "coordinate_transformation_mode:s=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|"
     "asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
     "nearest_mode:s=round_prefer_floor|round_prefer_ceil|floor|ceil "
     "keep_aspect_ratio_policy:s=stretch|not_larger|not_smaller", WH_FAMILY_ALONG, WH_MOVES, 14, .variant = 0},
    {"Upsample", resize, 1, 2, "mode:s=nearest|linear|bilinear scales:F", WH_FAMILY_ALONG, WH_MOVES, 2, .variant = 1},
    {.name = NULL},
};
/* clang-format on */
