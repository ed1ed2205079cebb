/* The inner loops of the CPU's kernels. The other headers here hold them, written once over a few
 * vector operations, and a source file per instruction set supplies those and compiles them. */
#ifndef WH_BACKEND_CPU_VECTOR_LOOPS_H
#define WH_BACKEND_CPU_VECTOR_LOOPS_H

#include "backend.h"

enum {
    WH_LINE = 64,  /* bytes in a cache line */
    WH_WORD = 4,   /* bytes in a float, or in a pair of bf16 */
    WH_LANES = 16, /* floats in the widest vector; scratch rows are padded to a multiple */
    WH_PANEL = 64, /* columns that are packed, and computed, together */
    WH_INTERPRETER_ROWS = 12 /* that the interpreter holds in registers */
};

static inline int64_t wh_padded(int64_t columns)
{
    return wh_divide_up(columns, WH_LANES) * WH_LANES;
}

/* Elements of f32, bf16 or u8, in rows. Only the loops that say so take u8. */
typedef struct wh_rows {
    char *at;
    int64_t stride; /* bytes */
    bool half;
    bool bytes;
} wh_rows;

static inline int64_t wh_element_bytes(bool half)
{
    return half ? 2 : 4;
}

static inline wh_rows wh_dense_rows(void *at, int64_t columns, bool half)
{
    return (wh_rows){at, columns * wh_element_bytes(half), half, false};
}

static inline wh_rows wh_typed_rows(void *at, int64_t columns, whet_dtype dtype)
{
    return (wh_rows){at, columns * (int64_t)wh_dtype_size(dtype), dtype == WHET_BF16,
                     dtype == WHET_U8};
}

static inline int64_t wh_element_size(wh_rows rows)
{
    return rows.bytes ? 1 : wh_element_bytes(rows.half);
}

static inline wh_rows wh_rows_from(wh_rows rows, int64_t row, int64_t column)
{
    rows.at += row * rows.stride + column * wh_element_size(rows);
    return rows;
}

/* The commonest epilogue, for one panel: add a bias and a residual, activate, and store. A kernel
 * that runs it on its own registers, without the interpreter, hides the stores behind its
 * arithmetic. */
typedef struct wh_register_epilogue {
    _Alignas(WH_LINE) float bias[WH_PANEL];
    wh_rows added; /* at NULL for none */
    wh_rows to;
    int activation; /* the code for ReLU, clamp, SiLU or hard swish; any other for none */
    float low;
    float high;
    bool rounds; /* the sums to bf16 first, to give the interpreter's very bits */
} wh_register_epilogue;

/* The epilogue of an integer product, for one panel, in this order: a scale and a bias; perhaps a
 * rounding to bytes and back; a residual; an activation; and a store, as bytes or f32. */
typedef struct wh_requantization {
    _Alignas(WH_LINE) float scale[WH_PANEL];
    float bias[WH_PANEL];
    struct {
        bool is_used;
        float inverse;
        float scale;
        float zero;
    } rounding;
    wh_rows added; /* at NULL for none. The next two are for bytes */
    float added_scale;
    float added_zero;
    int activation; /* the code for SiLU, GELU or hard swish; any other for none */
    float low;      /* which follow it, and may be infinite */
    float high;
    wh_rows to;
    float inverse; /* of the scale of bytes that are stored */
    float zero;
} wh_requantization;

/* ---- GEMM ---- */

enum {
    WH_MOST_PREFETCHES = 6144,
    /* A GEMM with no more rows than this uses up b faster than the queue can prefetch it, so the
     * microkernel prefetches b itself. */
    WH_FEW_ROWS = 2
};

/* Cache lines that will be wanted soon. The microkernel prefetches one in each of its steps, so
 * that memory and arithmetic overlap. */
typedef struct wh_prefetch_queue {
    int count;
    int issued;
    int pace;                            /* lines for each tile of a GEMM: a burst would stall it */
    uintptr_t lines[WH_MOST_PREFETCHES]; /* not pointers, since some lie beyond their buffers */
} wh_prefetch_queue;

static inline void wh_prefetch_clear(wh_prefetch_queue *prefetches)
{
    prefetches->count = 0;
    prefetches->issued = 0;
}

/* Adds rows to the queue. Lines that do not fit are dropped. */
static inline void wh_prefetch(wh_prefetch_queue *prefetches, wh_rows from, int64_t rows,
                               int64_t columns)
{
    int64_t size = columns * wh_element_size(from);
    if (size == from.stride) {
        size *= rows;
        rows = 1;
    }
    int64_t count = prefetches->count;
    for (int64_t row = 0; row < rows; row++) {
        int64_t lines = WH_MIN(wh_divide_up(size, WH_LINE), WH_MOST_PREFETCHES - count);
        uintptr_t first = (uintptr_t)(from.at + row * from.stride);
        for (int64_t i = 0; i < lines; i++)
            prefetches->lines[count + i] = first + (uintptr_t)i * WH_LINE;
        count += lines;
    }
    prefetches->count = (int)count;
}

static inline void wh_prefetch_floats(wh_prefetch_queue *prefetches, const float *from,
                                      int64_t count)
{
    wh_prefetch(prefetches, wh_dense_rows((float *)from, 0, false), 1, count);
}

/* c [rows, columns] = a [rows, depth] * b [depth, columns], with at most WH_PANEL columns. Strides
 * and the depth count words of 4 bytes. Rows of b and c are padded. */
typedef struct wh_gemm {
    const void *a;
    int64_t a_row;
    int64_t a_step;
    const float *b;
    float *c;
    int64_t c_row;
    int rows;
    int columns;
    int depth;
    bool pairs; /* a word of a or b is two bf16, or two i16, that follow each other in depth */
    bool adds;  /* to the floats that c holds */
    /* Unless it is NULL, the operands are integers, and the sums start from these, which may be
     * c's. Without pairs, which takes VNNI, a word of a is four u8 and one of b four s8. */
    const int32_t *starts;
    int64_t starts_row;
    bool keeps_integers;                  /* in c, which otherwise gets floats */
    const wh_register_epilogue *epilogue; /* takes the result in place of c, unless NULL */
    wh_prefetch_queue *prefetches;
    int followers; /* later GEMMs that share the queue with this one */
} wh_gemm;

/* A channels-last image batch under a window, seen from a grid of outputs. */
typedef struct wh_patches {
    wh_rows pixels;
    wh_window window; /* `input` is the size of an image */
    int grid[2];
    int channels;
    int zero; /* the byte that stands for 0, where the pixels are bytes */
} wh_patches;

/* ---- The vector interpreter ---- */

/* Instructions work on an accumulator of WH_INTERPRETER_ROWS vectors, one above the other. Each of
 * a region's registers has a slot of that size. A uniform one, which all rows share, fills only the
 * first vector of its slot. */
typedef enum wh_instruction_code {
    WH_CODE_LOAD, /* these three name an operand */
    WH_CODE_ADD_LOADED,
    WH_CODE_STORE,
    WH_CODE_SAVE, /* these two name a slot */
    WH_CODE_RECALL,
    WH_CODE_SUM, /* these two name a total */
    WH_CODE_MOMENTS,
    WH_CODE_ROUND,
    WH_CODE_FORMULA, /* names a pointwise function, and takes all of its inputs from slots */
    /* The rest take their first input from the accumulator. */
    WH_CODE_ADD,
    WH_CODE_SUBTRACT,
    WH_CODE_MULTIPLY,
    WH_CODE_DIVIDE,
    WH_CODE_RELU,
    WH_CODE_CLAMP,
    WH_CODE_SIGMOID,
    WH_CODE_SILU,
    WH_CODE_GELU,
    WH_CODE_HARD_SWISH,
    WH_CODE_HARD_SWISH_BACKWARD,
    WH_CODE_QUANTIZE,
    WH_CODE_DEQUANTIZE,
    WH_CODE_SELECT,
    WH_CODE_WHERE_POSITIVE,
    WH_CODE_WHERE_BETWEEN,
    WH_CODE_NORMALISE,
    WH_CODE_CENTRED_PRODUCT,
    WH_CODE_NORM_BACKWARD
} wh_instruction_code;

typedef struct wh_instruction {
    uint8_t code;
    uint8_t named;
    uint8_t in[WH_MAX_ARITY];
} wh_instruction;

typedef struct wh_uniform_load {
    uint8_t operand; /* which is also its slot */
    bool scalar;     /* all columns share it too */
} wh_uniform_load;

typedef struct wh_bytecode {
    int step_count;
    int uniform_count;
    wh_instruction steps[8 * WH_MAX_REGISTERS];
    wh_uniform_load uniforms[WH_MAX_REGISTERS];
} wh_bytecode;

typedef struct wh_interpreter_job {
    const wh_bytecode *bytecode;
    const wh_rows *operands; /* at the first row and column */
    float *slots;
    double *totals; /* at the first column */
    int64_t total_stride;
    int rows;
    int columns;
    bool fetches;         /* the next rows, ahead of their use */
    const bool *bypasses; /* for each operand: it is stored past the caches */
} wh_interpreter_job;

/* ---- Winograd's convolution ---- */

/* Tiles of `side` by `side` outputs, 2 or 4, become (side + 2)^2 positions. */
typedef struct wh_transformed {
    float *at;
    int64_t tile_stride; /* floats */
    int64_t position_stride;
    int side;
} wh_transformed;

/* ---- Depthwise convolution ---- */

/* Some output rows of one image, for at most WH_PANEL channels. */
typedef struct wh_band {
    wh_patches source; /* at that image and the first of those channels */
    int spread[2];     /* the source's pixels lie this far apart, with zeros between */
    int first_row;
    int rows;
    int64_t ahead; /* bytes from each pixel of the source to one that is fetched meanwhile */
    float *staging;
    wh_prefetch_queue *prefetches; /* these two are for `depthwise`, as in a GEMM */
    const wh_register_epilogue *epilogue;
} wh_band;

enum { WH_BAND_STEP = 7 }; /* pixels of a row that are computed together */

/* Of the zero-padded copy of its source that a band works on. */
static inline int wh_staged_size(const wh_window *window, int axis, int outputs)
{
    if (axis == 1)
        outputs = (int)wh_divide_up(outputs, WH_BAND_STEP) * WH_BAND_STEP;
    return (outputs - 1) * window->stride[axis] +
           (window->size[axis] - 1) * window->dilation[axis] + 1;
}

/* ---- The table ---- */

typedef void (*wh_formula_loop)(float *out, const float *const *in, int64_t count);

typedef struct wh_loops {
    const char *name;
    int lanes;
    bool halves; /* it reads, writes and multiplies bf16 */
    const wh_formula_loop *formulas;
    void (*interpret)(const wh_interpreter_job *job);

    /* The sizes are those of `to`. */
    void (*copy_rows)(wh_rows to, wh_rows from, int rows, int columns);
    void (*transpose_rows)(wh_rows to, wh_rows from, int rows, int columns);
    /* These go between dense rows and a float for each row, or for each column, in which case the
     * totals are aligned and padded. Statistics give the mean. */
    void (*reduce_rows)(float *totals, const float *from, int rows, int columns, wh_reduction kind);
    void (*reduce_columns)(float *totals, const float *from, int rows, int columns,
                           wh_reduction kind);
    void (*spread_rows)(float *to, const float *from, int rows, int columns);
    /* Resamples a row. The table has, for each new pixel, its first source pixel and the weights.
     */
    void (*blend_pixels)(float *to, const float *from, const float *table, int taps, int64_t pixels,
                         int64_t channels);
    /* Turns each x of an aligned and padded row into e^(x - shift), and returns their sum. */
    float (*exponentiate)(float *row, int columns, float shift);

    void (*multiply)(const wh_gemm *gemm);
    bool (*has_vnni)(void);
    /* The sums are aligned, with `pitch` floats to a row. */
    void (*requantize)(const wh_requantization *how, const float *sums, int64_t pitch, int rows,
                       int columns);
    /* Both make a GEMM's b, in pairs or else as f32, from `depth` elements of each column. The
     * source has a row per step of depth, or for the second a row per column. */
    void (*pack)(float *panel, wh_rows from, int depth, int columns, bool pairs);
    void (*pack_transposed)(float *panel, wh_rows from, int depth, int columns, bool pairs);
    /* A row per output, from `first` on: its taps' channels, then zeros up to a whole word.
     * It takes u8 too, and then leaves the rest of that word as it is. */
    void (*gather)(wh_rows to, const wh_patches *from, int64_t first, int count);
    /* From u8 to aligned rows of i16. A row of `from` may be the second half of that row of `to`.
     */
    void (*widen_bytes)(wh_rows to, wh_rows from, int rows, int columns);
    void (*store_row)(wh_rows to, const float *from, int columns);

    /* The grid is one of tiles. The second is the transpose of `untransform_outputs`. */
    void (*transform_inputs)(wh_transformed to, const wh_patches *from, int64_t first, int count);
    void (*transform_outputs)(wh_transformed to, const wh_patches *from, int64_t first, int count);
    /* Makes `rows` by `width` pixels of WH_PANEL floats each, from a run of tiles side by side. */
    void (*untransform_outputs)(float *to, wh_transformed from, int rows, int width, int columns);
    /* Each of the nine taps is `count` floats, a padded number. The second is the transpose. */
    void (*transform_filters)(wh_transformed to, const float *taps, int64_t count);
    void (*untransform_filters)(float *taps, wh_transformed from, int64_t count);
    /* For tiles of 2: from u8, whose channels fill whole vectors of i16; and from sums in i32. */
    void (*transform_bytes)(wh_transformed to, const wh_patches *from, int64_t first, int count);
    void (*untransform_integers)(float *to, wh_transformed from, int rows, int width, int columns);

    /* A source may be u8 in the first of these and in `maximum`, as may the interpreter's operands.
     * Filters, their gradients and the result have a padded row of channels per tap or pixel. */
    void (*depthwise)(float *result, const wh_band *band, const float *filters);
    void (*depthwise_gradient)(float *sums, const wh_band *band, wh_rows dy);

    /* Both make a row of WH_PANEL floats for each pixel from `first` on. `winners` has a byte for
     * each of y's elements, and may be at NULL for the first. */
    void (*maximum)(float *result, wh_rows winners, const wh_patches *x, int64_t first, int count);
    /* For whole panels of channels. `result` is the whole dense tensor. */
    void (*maximum_of_bytes)(uint8_t *result, const wh_patches *x, int64_t first, int64_t end);
    void (*maximum_gradient)(float *result, wh_rows winners, const wh_patches *dy, int64_t first,
                             int count);
} wh_loops;

extern const wh_loops wh_portable_loops;
#ifdef __x86_64__
extern const wh_loops wh_avx2_loops;
extern const wh_loops wh_avx512_loops;
extern const wh_loops wh_avx512_bf16_loops;
#endif

#endif
