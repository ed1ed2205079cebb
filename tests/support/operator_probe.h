/* What a row of the operator table draws its shapes and operands with. */
#ifndef WH_TESTS_OPERATOR_PROBE_H
#define WH_TESTS_OPERATOR_PROBE_H

#include "operator_cases.h"

struct probe {
    const operator_case *row;
    whet_graph *graph;
    whet_value *offset;
    uint64_t key;
    uint64_t draws;
    bool through_layer;
};

int draw(probe *test, int least, int most);
int draw_channels(probe *test);
wh_shape draw_image(probe *test, int least_side);
wh_shape draw_shape(probe *test);
whet_value *weight(probe *test, const char *kind, bool is_buffer, wh_shape shape);
whet_value *constant(probe *test, const void *data, whet_dtype dtype, wh_shape shape);
whet_value *operand(probe *test, wh_shape shape);

#endif
