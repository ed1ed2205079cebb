/* A classifier's prototypes: their saved form, and the nodes that measure novelty with them. */
#include "model/novelty.h"

#include "ops/ops.h"

#include <math.h>

static const char digits[] = "0123456789abcdef";

void wh_normalise_row(float *row, size_t width)
{
    double squares = 0;
    for (size_t i = 0; i < width; i++)
        squares += (double)row[i] * row[i];
    for (size_t i = 0; squares > 0 && i < width; i++)
        row[i] = (float)(row[i] / sqrt(squares));
}

static void encode(char *text, const float *row, size_t width)
{
    float largest = 0;
    for (size_t i = 0; i < width; i++)
        largest = fmaxf(largest, fabsf(row[i]));
    for (size_t i = 0; i < width; i++) {
        uint8_t byte = largest > 0 ? (uint8_t)lroundf(row[i] / largest * INT8_MAX) : 0;
        text[2 * i] = digits[byte >> 4];
        text[2 * i + 1] = digits[byte & 15];
    }
}

static void decode(float *row, const char *text, size_t width)
{
    for (size_t i = 0; i < width; i++) {
        ptrdiff_t high = strchr(digits, text[2 * i]) - digits;
        ptrdiff_t low = strchr(digits, text[2 * i + 1]) - digits;
        row[i] = (float)(16 * (high < 8 ? high : high - 16) + low);
    }
    wh_normalise_row(row, width);
}

json_t *wh_prototypes_json(float *rows, size_t count, size_t width)
{
    char *text = wh_allocate(2 * width + 1, 1);
    json_t *list = text ? json_array() : NULL;
    for (size_t i = 0; list && i < count; i++) {
        encode(text, rows + i * width, width);
        decode(rows + i * width, text, width);
        wh_json_append(&list, json_string(text));
    }
    free(text);
    return list;
}

whet_status wh_read_novelty(whet_model *model, const json_t *novelty)
{
    if (!novelty || !wh_classifies(model->task))
        return WHET_OK;
    const json_t *list = json_object_get(novelty, "prototypes");
    size_t length = json_string_length(json_array_get(list, 0));
    bool is_valid = length > 0 && length % 2 == 0 && json_array_size(list) <= WH_MOST_PROTOTYPES &&
                    wh_json_get(novelty, "threshold") >= 0;
    for (size_t i = 0; is_valid && i < json_array_size(list); i++) {
        const json_t *text = json_array_get(list, i);
        is_valid =
            json_string_length(text) == length && strspn(json_string_value(text), digits) == length;
    }
    if (!is_valid)
        return WH_FAIL(
            WHET_BAD_FILE,
            "'novelty' needs a 'threshold' from 0 up, and 1 to %d 'prototypes' of equally "
            "many hexadecimal bytes; mend it or take it out",
            WH_MOST_PROTOTYPES);
    model->novelty = json_deep_copy(novelty);
    return model->novelty ? WHET_OK : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
}

void wh_forget_novelty(whet_model *model)
{
    json_decref(model->novelty);
    model->novelty = NULL;
}

/* [1, count, width] */
static whet_value *prototypes(whet_graph *graph, const json_t *list, int64_t width)
{
    size_t count = json_array_size(list);
    float *rows = wh_graph_allocate(graph, count * (size_t)width, sizeof *rows);
    if (!rows)
        return NULL;
    for (size_t i = 0; i < count; i++)
        decode(rows + i * (size_t)width, json_string_value(json_array_get(list, i)), (size_t)width);
    whet_tensor tensor = wh_tensor_over(rows, WHET_F32, &WH_SHAPE(1, (int64_t)count, width));
    return whet_graph_constant(graph, &tensor);
}

/* The products are summed in f32. A matmul would round them to the program's precision. */
void wh_add_novelty_outputs(whet_graph *graph, const whet_model *model, whet_value *embedding)
{
    const json_t *list = json_object_get(model->novelty, "prototypes");
    int64_t width = (int64_t)json_string_length(json_array_get(list, 0)) / 2;
    if (!list || !embedding || !wh_classifies(model->task) || embedding->shape.dim[1] != width)
        return;
    graph->origin = "novelty";
    int64_t samples = embedding->shape.dim[0];
    whet_value *rows = wh_reshape(graph, embedding, WH_SHAPE(samples, 1, width));
    whet_value *products =
        wh_sum(graph, WH_MAP(graph, multiply, rows, prototypes(graph, list, width)), 1U << 2);
    whet_value *length =
        WH_MAP(graph, sqrt, wh_sum(graph, WH_MAP(graph, multiply, rows, rows), 1U << 2));
    whet_value *cosine = WH_MAP(graph, divide, wh_max(graph, products, 1U << 1),
                                WH_MAP(graph, add, length, wh_number(graph, 1e-30)));
    whet_value *novelty = WH_MAP(graph, subtract, wh_number(graph, 1), cosine);
    whet_value *threshold = wh_number(graph, wh_json_get(model->novelty, "threshold"));
    wh_offer_output(graph, "novelty", wh_reshape(graph, novelty, WH_SHAPE(samples)));
    wh_offer_output(graph, "unknown",
                    wh_reshape(graph, WH_MAP(graph, less, threshold, novelty), WH_SHAPE(samples)));
}
