/* The vector interpreter runs a region whose innermost axis is dense, without compiling machine
 * code for it. The region becomes a vector program: bytecode, and where its operands lie. That is a
 * kernel by itself, and also the fused epilogue through which a convolution stores its result. */
#ifndef WH_BACKEND_CPU_FUSED_INTERPRETER_H
#define WH_BACKEND_CPU_FUSED_INTERPRETER_H

#include "backend_cpu/vector/loops.h"

enum {
    WH_MOST_OPERANDS = 2 * WH_MAX_REGISTERS + 1,
    WH_CACHED = 2 << 20 /* bytes: a smaller tensor is too near to repay fetching ahead */
};

typedef struct wh_vector_operand {
    int place; /* among the launch's addresses; -1 for the producer's block */
    whet_dtype dtype;
    bool varies; /* each row has elements of its own */
    bool large;  /* a store that would push more out of the caches than it could gain there */
    int64_t column_stride; /* these three are bytes */
    int64_t row_stride;
    int64_t image_stride;
} wh_vector_operand;

typedef struct wh_vector_total {
    wh_total_kind kind;
    int place;
    int64_t image_stride; /* floats */
} wh_vector_total;

/* The operands of a program that fits a register epilogue, or -1 for those that it lacks. */
typedef struct wh_register_plan {
    bool rounds;
    int bias;
    int added;
    wh_instruction activation;
    int to; /* -1 if the program does not fit */
} wh_register_plan;

/* Likewise for a wh_requantization. An instruction that the program lacks has the code of a load.
 */
typedef struct wh_requantization_plan {
    int scale;
    int bias;
    wh_instruction rounding[2];
    int added;
    wh_instruction added_grid;
    wh_instruction activation;
    wh_instruction grid;
    int to; /* -1 if the program does not fit */
} wh_requantization_plan;

/* Rows are counted through all images. */
typedef struct wh_vector_program {
    wh_bytecode bytecode;
    wh_register_plan in_registers;
    wh_requantization_plan requantization;
    int64_t images;
    int64_t image_rows;
    int64_t columns;
    bool totals_by_image;
    bool distant; /* its operands are unlikely to be cached */
    int operand_count;
    int total_count;
    wh_vector_operand operands[WH_MOST_OPERANDS];
    wh_vector_total totals[WH_MAX_TOTALS];
} wh_vector_program;

/* These two are false if the interpreter cannot run the region. `halves` is as in wh_loops. */
bool wh_compile_vector_region(wh_vector_program *program, const wh_group *group, bool halves);
bool wh_compile_vector_epilogue(wh_vector_program *program, const wh_group *fused, bool halves);
/* Only stores a producer's result, which is dense and has `columns` innermost. */
void wh_compile_vector_store(wh_vector_program *program, const wh_group *producer, int64_t columns);

/* Sets `distant`, and marks stores of at least so many bytes as large if they are whole lines. */
void wh_mark_streamed_stores(wh_vector_program *program, int64_t least);

void wh_plan_register_epilogue(wh_vector_program *program);

/* Rows `first`, `first + step`... */
typedef struct wh_block {
    int64_t first;
    int64_t step;
    int rows;
    int64_t column;
    int columns;
} wh_block;

/* One thread's state. */
typedef struct wh_interpreter {
    const wh_vector_program *program;
    const wh_loops *loops;
    void *const *addresses;
    void *memory; /* of wh_interpreter_size */
} wh_interpreter;

size_t wh_interpreter_size(const wh_vector_program *program);
void wh_interpreter_start(const wh_interpreter *interpreter);
/* `result` is the producer's, with `pitch` floats to a row, or NULL if there is no producer. */
void wh_interpreter_run(const wh_interpreter *interpreter, wh_block block, const float *result,
                        int64_t pitch);
/* Fills in and returns a register epilogue that does the same for a block of one panel, or returns
 * NULL. */
const wh_register_epilogue *wh_find_register_epilogue(const wh_interpreter *interpreter,
                                                      wh_block block,
                                                      wh_register_epilogue *epilogue);
/* Finds an operand's rows for a block that lies in one image. */
wh_rows wh_locate_operand(const wh_interpreter *interpreter, int index, wh_block block);

/* In requantize.c. The second is as wh_interpreter_run for an integer product's block of one panel,
 * and faster for the usual epilogues. */
void wh_plan_requantization(wh_vector_program *program);
void wh_requantize(const wh_interpreter *interpreter, wh_block block, const float *sums,
                   int64_t pitch);

/* Queues the memory that running the block would touch, if the program is `distant`. */
void wh_interpreter_prefetch(const wh_interpreter *interpreter, wh_block block,
                             wh_prefetch_queue *prefetches);
/* Merges and writes the totals of `count` interpreters, whose memories lie `stride` bytes apart. */
void wh_interpreter_finish(const wh_interpreter *first, int count, size_t stride);

#endif
