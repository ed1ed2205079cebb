/* The few things that whet adds to jansson. */
#include "core/json.h"

#include <math.h>

json_t *wh_json_number(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *wh_json_shape(const wh_shape *shape)
{
    json_t *dims = json_array();
    for (int axis = 0; axis < shape->rank; axis++) {
        if (json_array_append_new(dims, json_integer(shape->dim[axis])) != 0) {
            json_decref(dims);
            return NULL;
        }
    }
    return dims;
}

bool wh_json_can_hold(const char *text)
{
    json_t *string = json_string(text);
    bool valid = string != NULL;
    json_decref(string);
    return valid;
}

whet_status wh_json_finish(char **text, json_t *report)
{
    *text = report ? json_dumps(report, JSON_REAL_PRECISION(7)) : NULL;
    json_decref(report);
    return *text ? WHET_OK : WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for a report");
}
