/* The GEMM microkernel, and the packing of its operands. A tile of the result, 6 rows by up to 4
 * vectors, stays in registers for the whole depth: each step adds the outer product of a column of
 * a and a row of b. */

enum {
    TILE_ROWS = 6,
    SHARED_TILES =
        4, /* whose rows of a stay in the first-level cache from one column to the next */
    READ_AHEAD = 4096 /* bytes */
};

INLINE vec splat_word(const char *from)
{
    float word;
    memcpy(&word, from, sizeof word);
    return splat(word);
}

typedef enum product { FLOATS, PAIRS, INTEGER_PAIRS, BYTES } product;

INLINE vec add_product(vec a, vec b, vec sum, product kind)
{
    if (kind >= INTEGER_PAIRS)
        return add_integer_products(a, b, sum, kind == BYTES);
    return multiply_add_words(a, b, sum, kind == PAIRS);
}

INLINE void add_products(const wh_gemm *job, vec *sums, patch at, product kind)
{
    const char *a = (const char *)job->a + at.row * job->a_row * WH_WORD;
    const float *b = job->b + at.column;
    int64_t a_row = job->a_row * WH_WORD;
    int64_t a_step = job->a_step * WH_WORD;
    int64_t b_step = wh_padded(job->columns);
    int64_t depth = job->depth;
    wh_prefetch_queue *prefetches = job->prefetches;
    const uintptr_t *lines = prefetches->lines + prefetches->issued;
    int64_t issued =
        WH_MIN(WH_MIN(depth, prefetches->pace), prefetches->count - prefetches->issued);
    prefetches->issued += (int)issued;
    for (int64_t step = 0; step < depth; step++, a += a_step, b += b_step) {
        if (step < issued)
            fetch(lines[step]);
        for (int i = 0; at.rows <= WH_FEW_ROWS && i < at.vectors * LANES; i += WH_LINE / WH_WORD)
            fetch((uintptr_t)(b + i) + READ_AHEAD);
        EACH_SUM(at, sums[i] =
                         add_product(splat_word(a + row * a_row), load(b + column), sums[i], kind));
    }
}

INLINE void multiply_tile(const wh_gemm *job, patch at)
{
    vec sums[TILE_ROWS * TILE_VECTORS];
    EACH_SUM(at, sums[i] = splat(0));
    if (HALVES && job->pairs)
        add_products(job, sums, at, PAIRS);
    else
        add_products(job, sums, at, FLOATS);

    int64_t c_row = job->c_row;
    float *c = job->c + at.row * c_row + at.column;
    if (job->adds)
        EACH_SUM(at, sums[i] += load(c + row * c_row + column));
    if (job->epilogue)
        run_epilogue(job->epilogue, sums, at);
    else
        EACH_SUM(at, store(c + row * c_row + column, sums[i]));
}

INLINE void multiply_integer_tile(const wh_gemm *job, patch at)
{
    vec sums[TILE_ROWS * TILE_VECTORS];
    const float *start = (const float *)job->starts + at.row * job->starts_row + at.column;
    EACH_SUM(at, sums[i] = load(start + row * job->starts_row + column));
    if (LANES > 4 && !job->pairs)
        add_products(job, sums, at, BYTES);
    else
        add_products(job, sums, at, INTEGER_PAIRS);
    if (!job->keeps_integers)
        EACH_SUM(at, sums[i] = __builtin_convertvector((integers)sums[i], vec));
    float *c = job->c + at.row * job->c_row + at.column;
    EACH_SUM(at, store(c + row * job->c_row + column, sums[i]));
}

INLINE void multiply_tiles(const wh_gemm job, patch at, int end, bool integer)
{
    at.last_lanes = lanes_at(at.column + (at.vectors - 1) * LANES, job.columns);
    do {
        if (integer)
            multiply_integer_tile(&job, at);
        else
            multiply_tile(&job, at);
    } while (at.rows == TILE_ROWS && (at.row += TILE_ROWS) < end);
}

#define TILES_OF(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#define TILES(X) \
    TILES_OF(X, 1) TILES_OF(X, 2) TILES_OF(X, 3) TILES_OF(X, 4) TILES_OF(X, 5) TILES_OF(X, 6)

/* Each makes the tiles of one column from `row` to `end`. */
#define DEFINE_TILE_FOR(name, rows, vectors, integer) \
    TARGET static void name(const wh_gemm *job, int row, int end, int column) \
    { \
        if ((vectors) <= TILE_VECTORS) \
            multiply_tiles(*job, (patch){rows, vectors, row, column, .kept_rows = (rows)}, end, \
                           integer); \
    }
#define DEFINE_TILE(rows, vectors) \
    DEFINE_TILE_FOR(tile_##rows##_##vectors, rows, vectors, false) \
    DEFINE_TILE_FOR(integer_tile_##rows##_##vectors, rows, vectors, true)
TILES(DEFINE_TILE)

#define LIST_TILE(rows, vectors) \
    [(rows)-1][(vectors)-1] = {tile_##rows##_##vectors, integer_tile_##rows##_##vectors},
static void (*const tiles[TILE_ROWS][4][2])(const wh_gemm *, int, int, int) = {TILES(LIST_TILE)};

TARGET static void multiply(const wh_gemm *job)
{
    int vectors = (job->columns + LANES - 1) / LANES;
    int tile_count = (job->rows + TILE_ROWS - 1) / TILE_ROWS *
                     ((vectors + TILE_VECTORS - 1) / TILE_VECTORS) * (1 + job->followers);
    job->prefetches->pace =
        (job->prefetches->count - job->prefetches->issued + tile_count - 1) / tile_count;
    for (int row = 0, end; row < job->rows; row = end) {
        /* A very short tile would wait for its own sums, so the last two share what is left. */
        int left = job->rows - row;
        int rows = left <= TILE_ROWS ? left : WH_MIN(TILE_ROWS, (left + 1) / 2);
        int count = WH_MAX(1, (left - TILE_ROWS + 1) / TILE_ROWS);
        end = row + rows * (vectors > TILE_VECTORS ? WH_MIN(count, SHARED_TILES) : count);
        for (int first = 0; first < vectors; first += TILE_VECTORS)
            tiles[rows - 1][WH_MIN(TILE_VECTORS, vectors - first) - 1][job->starts != NULL](
                job, row, end, first * LANES);
    }
}

/* ---- Packing ---- */

TARGET static void pack(float *panel, wh_rows from, int depth, int columns, bool pairs)
{
    int pitch = (int)wh_padded(columns);
    pairs &= HALVES;
    for (int step = 0; step < depth; step += 1 + pairs, panel += pitch) {
        for (int column = 0; column < pitch; column += LANES) {
            const char *at = wh_rows_from(from, step, column).at;
            int lanes = lanes_at(column, columns);
            vec word = load_some(at, lanes, from.half);
            if (pairs) {
                vec second = step + 1 < depth ? load_some(at + from.stride, lanes, true) : splat(0);
                word = (vec)((words)word >> 16 | (words)second);
            }
            store(panel + column, word);
        }
    }
}

INLINE void transpose(vec *square)
{
    UNROLLED
    for (int round = 1; round < LANES; round *= 2) {
        vec zipped[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++)
            zipped[i] = zip(square[i / 2], square[i / 2 + LANES / 2], i % 2);
        UNROLLED
        for (int i = 0; i < LANES; i++)
            square[i] = zipped[i];
    }
}

TARGET static void pack_transposed(float *panel, wh_rows from, int depth, int columns, bool pairs)
{
    int64_t pitch = wh_padded(columns);
    int per_word = HALVES && pairs ? 2 : 1;
    for (int column = 0; column < pitch; column += LANES) {
        for (int step = 0; step < depth; step += LANES * per_word) {
            int count = WH_MIN(LANES * per_word, depth - step);
            vec square[LANES];
            UNROLLED
            for (int i = 0; i < LANES; i++) {
                const char *at = wh_rows_from(from, column + i, step).at;
                square[i] = column + i >= columns ? splat(0)
                            : per_word == 2       ? load_pairs(at, count)
                                                  : load_some(at, count, from.half);
            }
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                if (i * per_word < count)
                    store(panel + (step / per_word + i) * pitch + column, square[i]);
        }
    }
}

TARGET static void gather_taps(char *to, const wh_patches *from, cell at, int64_t size)
{
    const wh_window *window = &from->window;
    for (int down = 0; down < window->size[0]; down++) {
        for (int across = 0; across < window->size[1]; across++, to += size) {
            const char *pixel = find_pixel(from, at.image, wh_tap_position(window, 0, at.row, down),
                                           wh_tap_position(window, 1, at.column, across));
            if (pixel)
                copy_bytes(to, pixel, size);
            else
                memset(to, from->zero, (size_t)size);
        }
    }
}

/* A patch that reaches into the padding, where the pixels of a row lie side by side. */
INLINE void gather_clipped(char *to, const wh_patches *from, cell at, int64_t size)
{
    const wh_window *window = &from->window;
    int left = wh_tap_position(window, 1, at.column, 0);
    int first = WH_MAX(0, -left);
    int end = WH_MIN(window->size[1], window->input[1] - left);
    for (int down = 0; down < window->size[0]; down++, to += size * window->size[1]) {
        const char *pixel =
            find_pixel(from, at.image, wh_tap_position(window, 0, at.row, down), left + first);
        if (!pixel || first >= end) {
            fill_bytes(to, from->zero, size * window->size[1]);
            continue;
        }
        if (first > 0)
            fill_bytes(to, from->zero, size * first);
        copy_bytes(to + size * first, pixel, size * (end - first));
        if (end < window->size[1])
            fill_bytes(to + size * end, from->zero, size * (window->size[1] - end));
    }
}

INLINE void copy_runs(char *to, int64_t to_step, const char *from, int64_t from_step, int count,
                      int64_t size)
{
    for (int i = 0; i < count; i++)
        copy_bytes(to + i * to_step, from + i * from_step, size);
}

TARGET static void gather(wh_rows to, const wh_patches *patches, int64_t first, int count)
{
    const wh_patches from = *patches;
    const wh_window *window = &from.window;
    int64_t size = from.channels * wh_element_size(from.pixels);
    int64_t run = size * window->size[1];
    int64_t down = from.pixels.stride * window->input[1] * window->dilation[0];
    int64_t across = from.pixels.stride * window->stride[1];
    bool in_runs = window->size[1] == 1 || (window->dilation[1] == 1 && size == from.pixels.stride);
    for (int i = 0; to.half && run * window->size[0] % WH_WORD && i < count; i++)
        memset(to.at + i * to.stride + run * window->size[0], 0, 2);
    cell at = find_cell(from.grid, first);
    for (int done = 0, pixels; done < count; done += pixels) {
        int top = wh_tap_position(window, 0, at.row, 0);
        int left = wh_tap_position(window, 1, at.column, 0);
        int bottom = wh_tap_position(window, 0, at.row, window->size[0] - 1);
        int room = window->input[1] - left - window->size[1];
        const char *corner = find_pixel(&from, at.image, top, left);
        pixels = 1;
        if (in_runs && corner && bottom < window->input[0] && room >= 0) {
            /* These patches lie side by side, clear of the padding. */
            pixels = WH_MIN(WH_MIN(count - done, from.grid[1] - at.column),
                            room / window->stride[1] + 1);
            for (int row = 0; row < window->size[0]; row++)
                copy_runs(to.at + row * run, to.stride, corner + row * down, across, pixels, run);
        } else if (in_runs) {
            gather_clipped(to.at, &from, at, size);
        } else {
            gather_taps(to.at, patches, at, size);
        }
        to.at += pixels * to.stride;
        at.column += pixels - 1;
        next_cell(from.grid, &at);
    }
}

TARGET static void store_row(wh_rows to, const float *from, int columns)
{
    for (int column = 0; column < columns; column += LANES)
        store_some(wh_rows_from(to, 0, column).at, load(from + column), lanes_at(column, columns),
                   to.half);
}
