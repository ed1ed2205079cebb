/* whet_metric: a number from a report, for programs that have no JSON parser. */
#include "core/json.h"

#include <math.h>
#include <string.h>
#include <whet/finetune.h>

static bool is_metric(const json_t *value)
{
    return json_is_number(value) || json_is_null(value) || json_is_boolean(value);
}

static json_t *find_class(const json_t *report, const char *label)
{
    size_t index;
    json_t *row;
    json_array_foreach (json_object_get(report, "classes"), index, row) {
        const json_t *own = json_object_get(row, json_object_get(row, "label") ? "label" : "name");
        if (json_is_string(own) && strcmp(json_string_value(own), label) == 0)
            return row;
    }
    return NULL;
}

static whet_status read_metric(double *value, json_t *report, const char *name, const char *label)
{
    json_t *place = label ? find_class(report, label) : report;
    WH_REQUIRE(place, "the report has no class '%s'", label);
    json_t *found = json_object_get(place, name);
    if (is_metric(found)) {
        *value = json_is_boolean(found) ? json_is_true(found) : wh_json_get(place, name);
        return WHET_OK;
    }
    char names[WH_MESSAGE_SIZE / 2] = "";
    const char *key;
    json_object_foreach (place, key, found) {
        size_t used = strlen(names);
        if (is_metric(found))
            snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", key);
    }
    return WH_FAIL(WHET_INVALID_ARGUMENT, "the report has no metric '%s'%s; it has %s", name,
                   label ? " for a class" : "", *names ? names : "none");
}

whet_status whet_metric(double *value, const char *report, const char *name, const char *label)
{
    WH_NOT_NULL(value);
    *value = NAN;
    WH_NOT_NULL(report);
    WH_NOT_NULL(name);
    json_t *parsed;
    WH_TRY(wh_json_parse(&parsed, report, strlen(report), "the report"));
    whet_status status = read_metric(value, parsed, name, label);
    json_decref(parsed);
    return status;
}
