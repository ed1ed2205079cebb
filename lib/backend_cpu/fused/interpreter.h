/* A sweep runs a region whose innermost axis is dense, over some of its rows and columns. It is a
 * kernel by itself, and the way in which a block of a convolution's result reaches memory. */
#ifndef WH_BACKEND_CPU_SWEEP_H
#define WH_BACKEND_CPU_SWEEP_H

#include "backend_cpu/vector/loops.h"

enum {
    WH_MOST_OPERANDS = 2 * WH_MAX_REGISTERS + 1,
    WH_CACHED = 2 << 20 /* bytes: a smaller tensor is too near to repay fetching ahead */
};

typedef struct wh_sweep_operand {
    int place; /* among the launch's addresses; -1 for the producer's block */
    bool half;
    bool varies; /* each row has elements of its own */
    bool large;  /* a store that would push more out of the caches than it could gain there */
    int64_t column_stride; /* these three are bytes */
    int64_t row_stride;
    int64_t image_stride;
} wh_sweep_operand;

typedef struct wh_sweep_total {
    wh_total_kind kind;
    int place;
    int64_t image_stride; /* floats */
} wh_sweep_total;

/* The operands of a sweep that is an ending, or -1 for those that it lacks. */
typedef struct wh_ending_plan {
    bool rounds;
    int bias;
    int added;
    wh_sweep_step activation;
    int to; /* -1 if the sweep is no ending */
} wh_ending_plan;

/* Rows are counted through all images. */
typedef struct wh_sweep {
    wh_sweep_program program;
    wh_ending_plan ending;
    int64_t images;
    int64_t image_rows;
    int64_t columns;
    bool totals_by_image;
    bool distant; /* its operands are unlikely to be cached */
    int operand_count;
    int total_count;
    wh_sweep_operand operands[WH_MOST_OPERANDS];
    wh_sweep_total totals[WH_MAX_TOTALS];
} wh_sweep;

/* These two are false if a sweep cannot run the region. `halves` is as in wh_loops. */
bool wh_sweep_region(wh_sweep *sweep, const wh_group *group, bool halves);
bool wh_sweep_chain(wh_sweep *sweep, const wh_group *chain, bool halves);
/* Only stores a producer's result, which is dense and has `columns` innermost. */
void wh_sweep_result(wh_sweep *sweep, const wh_group *producer, int64_t columns);

/* Sets `distant`, and marks stores of at least so many bytes as large if they are whole lines. */
void wh_sweep_mark_large(wh_sweep *sweep, int64_t least);

void wh_sweep_find_ending(wh_sweep *sweep);

/* Rows `first`, `first + step`... */
typedef struct wh_block {
    int64_t first;
    int64_t step;
    int rows;
    int64_t column;
    int columns;
} wh_block;

/* One thread's state. */
typedef struct wh_sweeper {
    const wh_sweep *sweep;
    const wh_loops *loops;
    void *const *addresses;
    void *memory; /* of wh_sweeper_size */
} wh_sweeper;

size_t wh_sweeper_size(const wh_sweep *sweep);
void wh_sweeper_start(const wh_sweeper *sweeper);
/* `result` is the producer's, with `pitch` floats to a row, or NULL if there is no producer. */
void wh_sweeper_run(const wh_sweeper *sweeper, wh_block block, const float *result, int64_t pitch);
/* Fills in and returns an ending that does the same for a block of one panel, or returns NULL. */
const wh_ending *wh_sweeper_ending(const wh_sweeper *sweeper, wh_block block, wh_ending *ending);
/* Wishes for the memory that running the block would touch, if the sweep is distant. */
void wh_sweeper_wish(const wh_sweeper *sweeper, wh_block block, wh_wishes *wishes);
/* Merges and writes the totals of `count` sweepers, whose memories lie `stride` bytes apart. */
void wh_sweeper_finish(const wh_sweeper *first, int count, size_t stride);

#endif
