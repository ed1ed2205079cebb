/* Kernels that run on the thread pool. A launch is divided among a fixed number of workers, so
 * that its sums are the same on every run. Each worker runs the fused epilogue on a block of its
 * result while that block is still in its cache. */
#ifndef WH_BACKEND_CPU_FUSED_THREADED_H
#define WH_BACKEND_CPU_FUSED_THREADED_H

#include "backend_cpu/fused/interpreter.h"
#include "backend_cpu/kernels.h"

typedef struct wh_threaded_kernel wh_threaded_kernel;

typedef struct wh_worker {
    const wh_threaded_kernel *threaded;
    int index;
    void *const *addresses;
    wh_interpreter interpreter;
    wh_prefetch_queue *prefetches;
    void *scratch;
    void *shared; /* by all workers: packed weights, or partial sums */
} wh_worker;

typedef void (*wh_stage)(const wh_worker *worker);

/* A kernel's own struct starts with this one. */
struct wh_threaded_kernel {
    wh_kernel base;
    wh_cpu *cpu;
    const wh_loops *loops;
    wh_vector_program program;
    int workers;
    size_t shared_size;
    size_t scratch_size;
    /* Every worker ends one stage before any starts the next. Only `work` is required. */
    wh_stage pack; /* fills the shared memory from input 1, and uses nothing else */
    wh_stage work;
    wh_stage merge;
    wh_packed *packed; /* the shared memory, if that was filled once and for all */
};

/* `size` is that of the kernel's own struct. Its result has `columns` innermost. */
whet_status wh_threaded_create(wh_cpu *cpu, const wh_group *group, size_t size, int64_t columns,
                               wh_kernel **out);
/* Call it when all else is set. Constant weights are packed now, and shared with kernels that give
 * the same `format`. */
whet_status wh_threaded_complete(wh_threaded_kernel *threaded, const wh_prepare_request *request,
                                 uint64_t format);

/* How many workers repay their start, for work that would take one of them so many cycles. */
int wh_useful_workers(const wh_cpu *cpu, double cycles);

static inline wh_range wh_part_of(wh_range whole, int64_t part, int64_t parts)
{
    wh_range share = wh_share(whole.end - whole.first, part, parts);
    return (wh_range){whole.first + share.first, whole.first + share.end};
}

/* One side of a grid of work. A part of it is whole steps, and costs `extra` more than its size. */
typedef struct wh_extent {
    int64_t size;
    int64_t step;
    double extra;
} wh_extent;

typedef struct wh_split {
    int rows;
    int columns;
} wh_split;

/* The numbers of parts, for at most so many workers, whose largest piece costs least. */
wh_split wh_choose_split(int workers, wh_extent rows, wh_extent columns);

static inline int64_t wh_panel_count(int64_t columns)
{
    return wh_divide_up(columns, WH_PANEL);
}

static inline int wh_panel_columns(int64_t columns, int64_t panel)
{
    return (int)WH_MIN(WH_PANEL, columns - panel * WH_PANEL);
}

#endif
