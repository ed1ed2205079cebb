/* Targets' shapes, and the checks and synthetic values that several tasks share. */
#include "tasks/target.h"

#include <math.h>

wh_shape wh_target_shape(const wh_target *target, const wh_batch_sizes *sizes)
{
    wh_shape shape = WH_SHAPE(sizes->samples);
    for (int i = 0; i < WH_MAX_TARGET_AXES && target->axes[i]; i++) {
        int64_t axis = target->axes[i];
        shape.dim[shape.rank++] = axis == WH_AXIS_CLASSES   ? sizes->classes
                                  : axis == WH_AXIS_HEIGHT  ? sizes->height
                                  : axis == WH_AXIS_WIDTH   ? sizes->width
                                  : axis == WH_AXIS_OBJECTS ? sizes->objects
                                                            : axis;
    }
    return shape;
}

/* Each value must be from 0 to `largest`, or else `exempt`. NaN exempts none. */
static whet_status check_range(const whet_tensor *tensor, float largest, float exempt,
                               const char *advice)
{
    wh_shape shape = wh_tensor_shape(tensor);
    int64_t count = tensor->memory == WHET_MEMORY_HOST ? wh_shape_count(&shape) : 0;
    float block[256];
    for (int64_t i = 0; i < count; i++) {
        int64_t place = i % (int64_t)WH_COUNT(block);
        if (place == 0)
            wh_load_floats(block, tensor->data, tensor->dtype, i, 1,
                           WH_MIN(count - i, (int64_t)WH_COUNT(block)));
        WH_REQUIRE((block[place] >= 0 && block[place] <= largest) || block[place] == exempt,
                   "target %lld is %g, outside 0 to %g%s", (long long)i, block[place], largest,
                   advice);
    }
    return WHET_OK;
}

whet_status wh_check_classes(const whet_tensor *tensor, size_t classes, int64_t ignore_label)
{
    WH_REQUIRE(!wh_is_float(tensor->dtype), "the targets are %s; this task takes integer labels",
               wh_dtype_name(tensor->dtype));
    return check_range(tensor, (float)classes - 1, (float)ignore_label,
                       "; if it marks what to leave out, set the batch's ignore_label");
}

double wh_synthetic_class(double draw, int64_t index, const wh_batch_sizes *sizes)
{
    return floor(draw * (double)sizes->classes);
}

whet_status wh_check_probabilities(const whet_tensor *tensor, size_t classes, int64_t ignore_label)
{
    return check_range(tensor, 1, NAN, "");
}

double wh_synthetic_probability(double draw, int64_t index, const wh_batch_sizes *sizes)
{
    return floor(draw * 2);
}
