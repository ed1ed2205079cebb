/* Judges an ONNX file before its weights are read: it is copied without them, and the copy read. */
#include "core/os/file.h"
#include "onnx/format/file.h"
#include "onnx/format/schema.h"

#include <stdlib.h>

/* The file is read through a buffer of WINDOW bytes. A field of at most SMALL bytes is copied
 * whole, whatever it holds. */
enum { WINDOW = 16 << 10, LONGEST_HEADER = 20, SMALL = 256, MAX_COPY = 48 << 20 };

typedef enum part { MODEL, GRAPH, NODE, ATTRIBUTE, TENSOR, NUMBERS, OTHER } part;

/* The nested fields that lead from a model to a tensor's numbers, which the copy leaves out. */
static const struct {
    part outer;
    int number;
    part inner;
} ways[] = {{MODEL, MODEL_GRAPH, GRAPH},           {GRAPH, GRAPH_NODE, NODE},
            {GRAPH, GRAPH_INITIALIZER, TENSOR},    {NODE, NODE_ATTRIBUTE, ATTRIBUTE},
            {ATTRIBUTE, ATTRIBUTE_TENSOR, TENSOR}, {ATTRIBUTE, ATTRIBUTE_GRAPH, GRAPH},
            {TENSOR, TENSOR_RAW, NUMBERS},         {TENSOR, TENSOR_FLOATS, NUMBERS},
            {TENSOR, TENSOR_DOUBLES, NUMBERS},     {TENSOR, TENSOR_INT32S, NUMBERS},
            {TENSOR, TENSOR_INT64S, NUMBERS},      {TENSOR, TENSOR_UINT64S, NUMBERS}};

typedef struct skimmer {
    wh_input input;
    wh_wire_writer copy;
    size_t at; /* this and the window's ends are places in the file */
    size_t window_start;
    size_t window_end;
    uint8_t window[WINDOW];
} skimmer;

static part part_in(part outer, int number)
{
    for (size_t i = 0; i < WH_COUNT(ways); i++)
        if (ways[i].outer == outer && ways[i].number == number)
            return ways[i].inner;
    return OTHER;
}

/* The next bytes: at most WINDOW of them, all inside the file. */
static whet_status peek(skimmer *from, size_t size, const uint8_t **bytes)
{
    if (from->at + size > from->window_end) {
        from->window_start = from->at;
        from->window_end = WH_MIN(from->at + WINDOW, from->input.size);
        WH_TRY(wh_input_read(&from->input, from->at, from->window, from->window_end - from->at));
    }
    *bytes = from->window + (from->at - from->window_start);
    return WHET_OK;
}

static whet_status check_room(const skimmer *from, size_t more)
{
    return from->copy.size + more <= MAX_COPY
               ? from->copy.failed
               : WH_FAIL(WHET_UNSUPPORTED,
                         "apart from its tensors' contents, it is over the limit of %d bytes",
                         MAX_COPY);
}

static whet_status copy_until(skimmer *from, size_t end)
{
    WH_TRY(check_room(from, end - from->at));
    while (from->at < end) {
        const uint8_t *bytes;
        size_t size = WH_MIN(end - from->at, WINDOW);
        WH_TRY(peek(from, size, &bytes));
        wh_wire_put_raw(&from->copy, bytes, size);
        from->at += size;
    }
    return WHET_OK;
}

/* The end of the run of small fields that starts here, so that one copy takes them all. */
static size_t end_of_small_fields(const skimmer *from, size_t end)
{
    wh_message rest = {from->window + (from->at - from->window_start),
                       from->window + (WH_MIN(end, from->window_end) - from->window_start),
                       &(bool){false}};
    const uint8_t *last = rest.at;
    for (wh_field field; wh_wire_step(&rest, &field) && wh_message_size(field.bytes) <= SMALL;)
        last = rest.at;
    return from->window_start + (size_t)(last - from->window);
}

/* Gives the next field, which must lie before `end`, and where its bytes start and end. */
static whet_status peek_field(skimmer *from, size_t end, int *number, size_t *start, size_t *stop)
{
    const uint8_t *bytes;
    size_t size = WH_MIN(end - from->at, LONGEST_HEADER);
    WH_TRY(peek(from, size, &bytes));
    wh_message header = {bytes, bytes + size, &(bool){false}};
    wh_field field;
    bool whole = wh_wire_header(&header, &field);
    *start = from->at + (size_t)(header.at - bytes);
    if (!whole || (field.is_bytes && field.bits > end - *start))
        return WH_FAIL(WHET_BAD_FILE, WH_ONNX_DAMAGED);
    *number = field.number;
    *stop = *start + (field.is_bytes ? field.bits : 0);
    return WHET_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): it leaves out graphs that are deeper than the reader goes */
static whet_status skim(skimmer *from, part outer, size_t end, int graphs)
{
    while (from->at < end) {
        int number;
        size_t start;
        size_t stop;
        WH_TRY(peek_field(from, end, &number, &start, &stop));
        part inner = stop - start > SMALL ? part_in(outer, number) : OTHER;
        if (inner == OTHER) {
            size_t run_end = end_of_small_fields(from, end);
            WH_TRY(copy_until(from, WH_MAX(stop, run_end)));
            continue;
        }
        if (inner == NUMBERS || (inner == GRAPH && graphs > WH_ONNX_MAX_DEPTH)) {
            wh_wire_put_integer(&from->copy, WH_ONNX_SKIPPED + number, (int64_t)(stop - start));
        } else {
            size_t begun = wh_wire_begin(&from->copy, number);
            from->at = start;
            WH_TRY(skim(from, inner, stop, graphs + (inner == GRAPH)));
            wh_wire_end(&from->copy, begun);
        }
        from->at = stop;
        WH_TRY(check_room(from, 0));
    }
    return from->copy.failed;
}

static whet_status judge(skimmer *from, wh_onnx_elsewhere elsewhere)
{
    WH_TRY(skim(from, MODEL, from->input.size, 0));
    return wh_onnx_check_bytes(from->copy.bytes ? from->copy.bytes : from->window, from->copy.size,
                               elsewhere);
}

whet_status wh_onnx_check_file(const char *path, wh_onnx_elsewhere elsewhere)
{
    skimmer *from;
    WH_NEW(from, 1);
    whet_status status = wh_input_open(&from->input, path, WH_ONNX_MAX_FILE);
    if (status == WHET_OK)
        status = wh_in_context(judge(from, elsewhere), path);
    wh_input_close(&from->input);
    free(from->copy.bytes);
    free(from);
    return status;
}
