/* Comparing a program's launches, one by one, with the same nodes on another device. */
#ifndef WH_RUNTIME_COMPARE_H
#define WH_RUNTIME_COMPARE_H

#include "core/json.h"
#include "runtime/executor.h"

typedef struct wh_comparison {
    wh_executor reference;
    size_t checked;
    size_t failed;
    json_t *failures;
    json_t *algorithms;   /* how many of the launches that were compared ran each */
    const char *label;    /* goes in front of the names that are recorded, unless it is NULL */
    bool overflowed;      /* fp16 has; what follows cannot be compared, and is not */
    char worst_node[256]; /* the one nearest to its limit, or furthest past it */
    double worst_error;
    double worst_limit;
} wh_comparison;

/* The comparison must be zeroed, and must be closed even if this fails. */
whet_status wh_comparison_open(wh_comparison *comparison, whet_device *against);
void wh_comparison_close(wh_comparison *comparison);

/* Has every launch of an executor compared. Call it before anything is compiled there. */
void wh_comparison_watch(wh_comparison *comparison, wh_executor *executor);

void wh_comparison_record(wh_comparison *comparison, const char *name, double error, double limit);

/* The relative error that one kernel may have in a result of this type. */
double wh_error_limit(whet_dtype dtype);

/* ||a - b|| / ||b||. Infinite when either holds a NaN. */
double wh_relative_error(const float *a, const float *b, size_t count);

#endif
