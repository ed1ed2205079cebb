/* ONNX's Einsum, as diagonals, sums and a batched matmul for each further operand. */
#include "onnx/operators/operators.h"

#include <ctype.h>

/* The axes of an ellipsis get labels of their own, which are numbered from its end. */
enum { MAX_OPERANDS = 8, FIRST_SPARE = 1, LABELS = 128 };

typedef struct labelled {
    wh_term *term;
    char labels[2 * WHET_MAX_RANK + 1]; /* one for each axis */
} labelled;

/* Reads one operand's labels, with `spare` axes for an ellipsis. False if they are not valid. */
static bool read_labels(char *labels, const char *text, size_t length, int spare)
{
    size_t count = 0;
    for (size_t i = 0; i < length && count <= WHET_MAX_RANK; i++) {
        bool is_ellipsis = strncmp(text + i, "...", 3) == 0;
        for (int axis = spare; is_ellipsis && axis-- > 0;)
            labels[count++] = (char)(FIRST_SPARE + axis);
        if (is_ellipsis)
            i += 2;
        else if ((uint8_t)text[i] < LABELS && isalpha((uint8_t)text[i]))
            labels[count++] = text[i];
        else if (text[i] != ' ')
            return false;
    }
    labels[count] = '\0';
    return count <= WHET_MAX_RANK;
}

static void append_if(char *labels, char label, bool is_wanted)
{
    char *end = strchr(labels, '\0');
    if (is_wanted)
        memcpy(end, (char[]){label, '\0'}, 2);
}

static int axis_of(const labelled *x, char label)
{
    const char *found = strchr(x->labels, label);
    return found ? (int)(found - x->labels) : -1;
}

/* Gives x these labels, which are its own in another order. */
static wh_term *arranged(wh_call *call, const labelled *x, const char *labels)
{
    int order[WHET_MAX_RANK] = {0};
    for (size_t i = 0; labels[i]; i++)
        order[i] = axis_of(x, labels[i]);
    return strcmp(x->labels, labels) == 0 ? x->term : wh_term_transpose(call, x->term, order);
}

static void drop_label(labelled *x, int axis)
{
    memmove(x->labels + axis, x->labels + axis + 1, strlen(x->labels + axis));
}

/* Takes the diagonal of two axes, and puts it last. */
static void take_diagonal(wh_call *call, labelled *x, int first, int second)
{
    int order[WHET_MAX_RANK] = {0};
    int rank = 0;
    for (int axis = 0; axis < x->term->shape.rank; axis++)
        if (axis != first && axis != second)
            order[rank++] = axis;
    order[rank] = first;
    order[rank + 1] = second;
    int64_t size = x->term->shape.dim[first];
    x->term = wh_term_transpose(call, x->term, order);
    wh_shape flat = x->term->shape;
    flat.rank = rank + 1;
    flat.dim[rank] = size * size;
    x->term = wh_term_slice(call, wh_term_reshape(call, x->term, flat), rank, 0, size, size + 1);
    char label = x->labels[first];
    drop_label(x, second);
    drop_label(x, first);
    append_if(x->labels, label, true);
}

/* Leaves each label once, and sums over those that nothing else needs. An axis of size 1 goes too,
 * which broadcasts it. */
static void simplify(wh_call *call, labelled *x, const char *needed)
{
    for (int axis = 0; wh_graph_ok(call->graph) && x->labels[axis]; axis++) {
        const char *again = strchr(x->labels + axis + 1, x->labels[axis]);
        if (again)
            take_diagonal(call, x, axis--, (int)(again - x->labels));
    }
    for (int axis = (int)strlen(x->labels); wh_graph_ok(call->graph) && axis-- > 0;) {
        wh_shape shape = x->term->shape;
        if (shape.dim[axis] > 1 && strchr(needed, x->labels[axis]))
            continue;
        memmove(shape.dim + axis, shape.dim + axis + 1,
                (size_t)(--shape.rank - axis) * sizeof *shape.dim);
        x->term = x->term->shape.dim[axis] == 1
                      ? wh_term_reshape(call, x->term, shape)
                      : wh_term_of(call, x->term->type,
                                   whet_op_sum(call->graph, wh_term_value(call, x->term), 1, &axis,
                                               false));
        drop_label(x, axis);
    }
}

/* Contracts the labels that both have and nothing else needs. */
static labelled multiply(wh_call *call, const labelled *a, const labelled *b, const char *needed,
                         const int64_t *sizes)
{
    enum { BATCH, ROWS, INNER, COLUMNS, KINDS };
    char labels[KINDS][WHET_MAX_RANK + 1] = {""};
    int64_t counts[KINDS] = {1, 1, 1, 1};
    for (int second = 0; second < 2; second++) {
        for (const char *label = (second ? b : a)->labels; *label; label++) {
            bool is_shared = axis_of(second ? a : b, *label) >= 0;
            int kind = !is_shared               ? (second ? COLUMNS : ROWS)
                       : strchr(needed, *label) ? BATCH
                                                : INNER;
            append_if(labels[kind], *label, !is_shared || !second);
            counts[kind] *= is_shared && second ? 1 : sizes[(int)*label];
        }
    }
    char order[3 * WHET_MAX_RANK + 1];
    snprintf(order, sizeof order, "%s%s%s", labels[BATCH], labels[ROWS], labels[INNER]);
    wh_term *left = wh_term_reshape(call, arranged(call, a, order),
                                    WH_SHAPE(counts[BATCH], counts[ROWS], counts[INNER]));
    snprintf(order, sizeof order, "%s%s%s", labels[BATCH], labels[INNER], labels[COLUMNS]);
    wh_term *right = wh_term_reshape(call, arranged(call, b, order),
                                     WH_SHAPE(counts[BATCH], counts[INNER], counts[COLUMNS]));
    if (snprintf(order, sizeof order, "%s%s%s", labels[BATCH], labels[ROWS], labels[COLUMNS]) >
        WHET_MAX_RANK)
        return (labelled){WH_REFUSE(call, "it gives more than %d axes", WHET_MAX_RANK), ""};
    labelled result = {0};
    wh_shape shape = {0};
    for (; order[shape.rank]; shape.rank++)
        shape.dim[shape.rank] = sizes[(int)(result.labels[shape.rank] = order[shape.rank])];
    result.term = wh_term_reshape(call, wh_term_matmul(call, left, right), shape);
    return result;
}

typedef struct equation {
    labelled operands[MAX_OPERANDS];
    char result[2 * WHET_MAX_RANK + 1];
    int64_t sizes[LABELS];
} equation;

/* Without an arrow, the result has the ellipsis, and then the labels that occur once, in order. */
static bool read_result(equation *all, const char *text, int spare, const int *uses)
{
    char implied[LABELS + 4] = "...";
    for (int label = 'A'; label <= 'z'; label++)
        append_if(implied, (char)label, uses[label] == 1);
    text = strncmp(text, "->", 2) == 0 ? text + 2 : *text ? "?" : implied;
    bool is_valid = read_labels(all->result, text, strlen(text), spare);
    for (const char *label = all->result; is_valid && *label; label++)
        is_valid = uses[(int)*label] && !strchr(label + 1, *label);
    return is_valid;
}

static bool read_equation(equation *all, const wh_call *call)
{
    const char *text = wh_onnx_text(call->node, "equation", "");
    int uses[LABELS] = {0};
    int most_spare = 0;
    for (int i = 0; i < call->node->in_count; i++) {
        labelled *x = &all->operands[i];
        x->term = call->in[i];
        size_t length = strcspn(text, ",-");
        if (!x->term || !read_labels(x->labels, text, length, 0))
            return false;
        int spare = WH_MAX(x->term->shape.rank - (int)strlen(x->labels), 0);
        if (!read_labels(x->labels, text, length, spare) ||
            (int)strlen(x->labels) != x->term->shape.rank)
            return false;
        for (int axis = 0; x->labels[axis]; axis++) {
            int64_t *size = &all->sizes[(int)x->labels[axis]];
            int64_t own = x->term->shape.dim[axis];
            if (own == 0 || (*size > 1 && own > 1 && own != *size))
                return false;
            *size = WH_MAX(*size, own);
            uses[(int)x->labels[axis]]++;
        }
        most_spare = WH_MAX(most_spare, spare);
        text += length + (text[length] == ',' && i + 1 < call->node->in_count);
    }
    return read_result(all, text, most_spare, uses);
}

/* The result's labels, and those of the operands from `first` on. */
static const char *needed_from(char *needed, const equation *all, int first)
{
    char *end = stpcpy(needed, all->result);
    for (int i = first; i < MAX_OPERANDS; i++)
        end = stpcpy(end, all->operands[i].labels);
    return needed;
}

static wh_term *einsum(wh_call *call)
{
    equation all = {0};
    WH_NEED(call, read_equation(&all, call), "the equation '%.80s' does not fit its operands",
            wh_onnx_text(call->node, "equation", ""));
    char needed[(MAX_OPERANDS + 2) * WHET_MAX_RANK + 1];
    labelled so_far = all.operands[0];
    simplify(call, &so_far, needed_from(needed, &all, 1));
    for (int i = 1; wh_graph_ok(call->graph) && i < call->node->in_count; i++) {
        labelled *next = &all.operands[i];
        needed_from(needed, &all, i + 1);
        stpcpy(strchr(needed, '\0'), so_far.labels);
        simplify(call, next, needed);
        if (wh_graph_ok(call->graph))
            so_far = multiply(call, &so_far, next, needed_from(needed, &all, i + 1), all.sizes);
        simplify(call, &so_far, needed);
    }
    char kept[WHET_MAX_RANK + 1] = "";
    wh_shape shape = {0};
    for (const char *label = all.result; *label; label++) {
        shape.dim[shape.rank++] = all.sizes[(int)*label];
        append_if(kept, *label, axis_of(&so_far, *label) >= 0);
    }
    return wh_term_reshape(call, arranged(call, &so_far, kept), shape);
}

const wh_onnx_operator wh_onnx_einsums[] = {
    {"Einsum", einsum, 1, MAX_OPERANDS, "equation:s", WH_FAMILY_OTHER, .traits = WH_HAS_WEIGHTS},
    {.name = NULL},
};
