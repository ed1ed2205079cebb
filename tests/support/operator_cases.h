/* The one table of operator cases. It drives the comparison of every backend with `ref`, and of
 * `ref`'s gradients with finite differences. A new operator needs one row. */
#ifndef WH_TESTS_OPERATOR_CASES_H
#define WH_TESTS_OPERATOR_CASES_H

#include "support.h"

typedef struct probe probe;

typedef struct operator_case {
    const char *name;
    whet_value *(*build)(probe *test);
    whet_value *(*unary)(whet_graph *graph, whet_value *x);
    whet_value *(*binary)(whet_graph *graph, whet_value *a, whet_value *b);
    whet_value *(*reduce)(whet_graph *graph, whet_value *x, int count, const int *axes, bool keep);
    whet_value *(*pool)(whet_graph *graph, whet_value *x, const whet_window *window);
    int variant;
} operator_case;

extern const operator_case operator_cases[];
extern const size_t operator_case_count;

/* A model of one case, with shapes drawn from the seed. Every operand is a parameter, plus the
 * model's one input, a number. Its outputs are "result" and "loss", which is the sum over the
 * result of (result - target)^2 / 2 / sqrt(count). */
whet_model *case_model(const operator_case *row, uint64_t seed);
float case_target(size_t index);

#endif
