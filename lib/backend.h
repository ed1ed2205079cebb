/* What a backend offers: a table of functions, and the descriptions of work that it is given.
 * Nothing above this file names a vendor's library. */
#ifndef WH_BACKEND_H
#define WH_BACKEND_H

#include "ops/attributes.h"
#include "ops/formulas.h"

#include <whet/device.h>

/* ---- Work ---- */

#define WH_MAX_REGISTERS 64
#define WH_MAX_TOTALS 8

/* Memory that a region reads or writes, with a stride for each of the region's axes. */
typedef struct wh_operand {
    int address; /* which of the launch's addresses */
    whet_dtype dtype;
    int64_t offset; /* elements from that address */
    int64_t strides[WHET_MAX_RANK];
    int source; /* stores and totals: the register that is written or reduced */
} wh_operand;

typedef struct wh_region_step {
    const wh_op *op;
    int arity;
    int in[WH_MAX_ARITY];
} wh_region_step;

/* What becomes of a register's total t over the n elements of the reduced axes. */
typedef enum wh_total_kind {
    WH_TOTAL_SUM,
    WH_TOTAL_MAX,
    WH_TOTAL_MEAN,    /* pivot + t / n, where the register holds x - pivot */
    WH_TOTAL_VARIANCE /* t / n - (s / n)^2, where s is the total before this one */
} wh_total_kind;

typedef struct wh_region_total {
    wh_total_kind kind;
    int pivot; /* a load */
    wh_operand result;
} wh_region_total;

/* A pointwise expression over one index space, with optional reductions. Registers are f32: first
 * one per load, then one per step. All of an element's loads come before its stores. */
typedef struct wh_region {
    int rank; /* at least 1; outermost in memory first, and merged wherever every operand allows */
    int64_t size[WHET_MAX_RANK];
    unsigned reduced; /* a bit per axis */
    /* The innermost axis alone is reduced, by steps and not by totals: a step whose operator is a
     * reduction gives its row's sum or maximum, or for statistics its mean. Any totals
     * are sums over all the other axes. */
    bool by_row;
    int load_count;
    int step_count;
    int store_count;
    int total_count;
    wh_operand *loads;
    wh_region_step *steps;
    wh_operand *stores;
    wh_region_total *totals;
} wh_region;

/* The inputs that a region may overwrite: all but those whose pivot it reads again at the end. */
static inline uint64_t wh_region_in_place(const wh_region *region)
{
    uint64_t inputs = UINT64_MAX;
    for (int i = 0; i < region->total_count; i++)
        if (region->totals[i].kind == WH_TOTAL_MEAN)
            inputs &= ~((uint64_t)1 << region->loads[region->totals[i].pivot].address);
    return inputs;
}

/* One launch: a node, or several that were fused. Its addresses are those of `in`, then of `out`.
 */
typedef struct wh_group {
    wh_node **nodes;
    int node_count;
    whet_value **in;
    int in_count;
    whet_value **out;
    int out_count;
    const wh_region *region; /* NULL unless the nodes form a region */
    /* With a fused epilogue: a convolution or pool, and the region that first reads its result. The
     * launch takes the inputs of each in turn, less that result. The result is the first output if
     * anything else reads it, and is otherwise never stored. */
    const struct wh_group *producer;
    const struct wh_group *epilogue;
} wh_group;

static inline wh_opcode wh_opcode_of(const wh_group *group)
{
    return group->nodes[0]->op->code;
}

static inline bool wh_is_conv(wh_opcode code)
{
    return code == WH_OP_CONV_FORWARD || code == WH_OP_CONV_INPUT_GRADIENT ||
           code == WH_OP_CONV_WEIGHT_GRADIENT;
}

static inline bool wh_fits_region(const wh_op *op)
{
    return op->formula || op->reduction != WH_REDUCE_NONE;
}

/* The three tensors of a convolution or of either gradient, as places among a launch's operands. */
typedef struct wh_conv_roles {
    enum { WH_CONV_FORWARD, WH_CONV_INPUT_GRADIENT, WH_CONV_WEIGHT_GRADIENT } direction;
    int x;
    int weight;
    int y;
} wh_conv_roles;

static inline wh_conv_roles wh_find_conv_roles(const wh_group *group)
{
    if (wh_opcode_of(group) == WH_OP_CONV_INPUT_GRADIENT)
        return (wh_conv_roles){WH_CONV_INPUT_GRADIENT, .x = 2, .weight = 1, .y = 0};
    if (wh_opcode_of(group) == WH_OP_CONV_WEIGHT_GRADIENT)
        return (wh_conv_roles){WH_CONV_WEIGHT_GRADIENT, .x = 1, .weight = 2, .y = 0};
    return (wh_conv_roles){WH_CONV_FORWARD, .x = 0, .weight = 1, .y = group->in_count};
}

static inline whet_value *wh_group_operand(const wh_group *group, int place)
{
    return place < group->in_count ? group->in[place] : group->out[place - group->in_count];
}

static inline const wh_group *wh_producer(const wh_group *group)
{
    return group->producer ? group->producer : group;
}

/* The multiply-adds of a matmul or convolution on its own, the same in all three directions. */
static inline double wh_conv_work(const wh_group *conv)
{
    const wh_shape *made = &conv->out[0]->shape;
    if (wh_opcode_of(conv) == WH_OP_MATMUL)
        return (double)wh_shape_count(&conv->in[0]->shape) * (double)made->dim[made->rank - 1];
    wh_conv_roles roles = wh_find_conv_roles(conv);
    return (double)wh_shape_count(&wh_group_operand(conv, roles.y)->shape) *
           (double)wh_shape_span(&wh_group_operand(conv, roles.weight)->shape, 1, 4);
}

/* A dense image is [images, height, width, this]: a plain one is N * C images of one channel. */
static inline int64_t wh_interleaved(const whet_value *image)
{
    return image->layout == WHET_LAYOUT_CHANNELS_LAST ? image->shape.dim[1] : 1;
}

/* A concatenation takes this many elements from one dense input, then some from the other, in turn.
 */
static inline int64_t wh_concat_run(const wh_group *group, int input)
{
    int axis = ((const wh_axis *)group->nodes[0]->attributes)->axis;
    return group->in[input]->shape.dim[axis] * group->out[0]->strides[axis];
}

/* ---- Kernels ---- */

/* What a node's kernel accepts. For an input that it does not, the layout pass inserts a copy. */
typedef struct wh_accepts {
    bool any_strides; /* otherwise dense, in the layout that the operator's rule gives */
    size_t alignment; /* bytes */
} wh_accepts;

typedef struct wh_launch_context {
    void *queue;
    int lane;
    void *const *addresses;
    void *workspace;
} wh_launch_context;

/* A prepared launch. A backend's own kernel struct starts with this one. */
typedef struct wh_kernel {
    /* Starts the work. It allocates nothing and waits for nothing. */
    whet_status (*run)(struct wh_kernel *kernel, const wh_launch_context *context);
    void (*release)(struct wh_kernel *kernel);
    const char *algorithm; /* which of the backend's it is, where it has several. Or NULL */
    size_t workspace_size;
    uint64_t in_place; /* bit i: an output with the strides of input i may overwrite it */
    bool host_action;  /* cannot be captured, so a program's segments end at it */
} wh_kernel;

static inline void wh_kernel_free(wh_kernel *kernel)
{
    free(kernel);
}

/* Allocates a kernel struct of `size` bytes. One that comes to own more replaces `release`. */
static inline whet_status wh_kernel_create(wh_kernel **out, size_t size,
                                           whet_status (*run)(wh_kernel *,
                                                              const wh_launch_context *))
{
    *out = wh_allocate(1, size);
    if (!*out)
        return WHET_OUT_OF_MEMORY;
    (*out)->run = run;
    (*out)->release = wh_kernel_free;
    return WHET_OK;
}

/* How a backend is to choose among its algorithms. */
typedef struct wh_tuning {
    bool untuned; /* the program will run too few times to repay timing */
    bool trains;
    const char *algorithm; /* for tests: the one to take wherever it accepts a shape, or NULL */
} wh_tuning;

/* Nor would a few runs of inference repay a long compilation, as even a short training does. */
static inline bool wh_spares_compiling(const wh_tuning *tuning)
{
    return tuning->untuned && !tuning->trains;
}

typedef struct wh_prepare_request {
    const wh_group *group;
    whet_precision precision;
    wh_tuning tuning;
    void *queue;
    void *const *addresses; /* those of constant inputs are final and filled; others mean nothing */
} wh_prepare_request;

static inline bool wh_is_forced(const wh_prepare_request *request, const char *algorithm)
{
    return request->tuning.algorithm && strcmp(request->tuning.algorithm, algorithm) == 0;
}

/* ---- Devices ---- */

/* What the runtime lends a backend. The CUDA module gets nothing else from the library. */
typedef struct wh_host {
    struct whet_device *device;
    int threads;
    struct wh_thread_pool *pool; /* of so many */
    bool deterministic;
    int capability_limit;
    void (*set_error)(const char *format, ...) WH_PRINTF(1, 2);
    void (*log)(struct whet_device *device, whet_log_level level, const char *format, ...)
        WH_PRINTF(3, 4);
    /* Device memory that counts against the caller's limit. */
    whet_status (*allocate)(struct whet_device *device, size_t size, void **memory);
    void (*release)(struct whet_device *device, void *memory, size_t size);
    /* The disk cache. A load gives memory to free, or NULL. Neither can fail. */
    void *(*cache_load)(struct whet_device *device, const char *key, size_t *size);
    void (*cache_store)(struct whet_device *device, const char *key, const void *data, size_t size);
} wh_host;

typedef struct wh_device_info {
    char description[160];
    unsigned precisions;                /* a bit per whet_precision */
    unsigned fused_attention;           /* likewise: those in which it has the kernels */
    unsigned matmul_epilogues;          /* and those in which a matmul may have a fused epilogue */
    whet_precision inference_precision; /* what "auto" means */
    whet_precision training_precision;
    whet_layout layout;
    int index;            /* among its backend's devices */
    int lanes;            /* streams in a queue: 1 or 2 */
    int longest_row;      /* of a region that runs by row, or 0 */
    int longest_column;   /* likewise, where its rows lie across memory */
    int row_totals;       /* how many totals one may have */
    int channel_multiple; /* that its fast 16-bit convolutions need, or 0 */
    bool host_memory;
    bool fuses;             /* runs pointwise nodes and reductions as regions, and only so */
    bool autotunes;         /* an untuned program runs other kernels than a tuned one */
    bool gemm_epilogues;    /* a matmul may have a bias, and then a residual, as inputs */
    bool strided_epilogues; /* one may as well store into a part of a concatenation */
    bool integer_kernels;   /* for ops/integer.h, in its usual layout */
    bool any_head_size;     /* in fused attention */
    bool upsampled_loss;    /* it has that operator's kernels */
    bool asymmetric_padding;
    bool strided_dilation; /* in an input gradient */
} wh_device_info;

typedef enum wh_copy_kind { WH_TO_DEVICE, WH_TO_HOST, WH_WITHIN_DEVICE } wh_copy_kind;

/* Marks are reused in a ring of this many. */
#define WH_MARKS 64

#define WH_MEETING_ID_SIZE 128

/* All-reduce straight between devices, as NCCL does it. Once a queue has started one, every wait on
 * that queue has a deadline. */
typedef struct wh_direct_sums {
    whet_status (*make_id)(void *id);
    /* `standing` is the status of the replicas' connection through the host. Once that shows a lost
     * replica, the communicator stops waiting for the others. If joining fails, a communicator that
     * was made is still handed out, and must be left. */
    whet_status (*join)(const void *id, int rank, int ranks, double timeout,
                        const whet_status *standing, void **communicator);
    void (*leave)(void *communicator);
    /* A sum starts after the queue's work so far. Later work waits for it only after `finish`. */
    whet_status (*start)(void *communicator, void *queue, float *values, size_t count);
    whet_status (*finish)(void *communicator, void *queue);
} wh_direct_sums;

/* Receives a library that a device runs on. `problem` says what does not fit and what to do, or is
 * NULL; so is `version`, for an optional library that is missing. */
typedef void (*wh_take_library)(void *user, const char *name, const char *version,
                                const char *problem);

/* All calls but open and close come between enter and leave. The runtime lets one thread at a time
 * prepare or release kernels of a device, and, if the backend captures, run or capture them. */
typedef struct wh_backend {
    const char *build; /* a module's WH_BUILD_ID, which must be the library's */
    /* An index of -1 - n asks for the device whose turn n is. */
    whet_status (*open)(const wh_host *host, int index, void **device, wh_device_info *info);
    void (*close)(void *device);

    /* Makes the device current on this thread. Returns what `leave` needs to restore the host's. */
    intptr_t (*enter)(void *device);
    void (*leave)(void *device, intptr_t saved);

    whet_status (*allocate)(void *device, size_t size, void **memory);
    void (*release)(void *device, void *memory);

    /* A queue orders work. Lane 0 is the caller's stream, if there is one, and takes the copies. */
    whet_status (*queue_create)(void *device, void *stream, void **queue);
    void (*queue_free)(void *queue);
    /* When a copy returns, its host side has been read or written in full. */
    whet_status (*copy)(void *queue, wh_copy_kind kind, void *to, const void *from, size_t size);
    whet_status (*fill)(void *queue, void *memory, int byte, size_t size);
    whet_status (*wait)(void *queue);

    /* False when there is no kernel for the node. */
    bool (*accepts)(const wh_node *node, wh_accepts *accepts);
    /* Optional, with `integer_kernels`: whether this convolution or matmul should read bytes that
     * have this zero point. Without it, all do. */
    bool (*prefers_bytes)(void *device, const wh_node *node, int zero);
    /* Optional, with `fused_attention`: whether it has the kernels for this [samples, tokens,
     * heads, size] and scale. It needs no `enter`. Without it, all shapes do. */
    bool (*fuses_attention)(void *device, const wh_shape *query, float scale);
    /* Optional: whether one kernel can run both. The region's innermost axis is the channels. */
    bool (*fuses_epilogue)(const wh_group *producer, const wh_group *epilogue);
    /* Optional: the names of its convolution algorithms, from 0. NULL after the last. */
    const char *(*algorithm)(int index);
    /* Optional: compiles at once all that preparing these would compile one by one. They have no
     * addresses yet. A failure is left for `prepare` to meet. */
    void (*precompile)(void *device, const wh_prepare_request *requests, size_t count);
    /* On failure, a kernel that was made is still handed out, to be released. */
    whet_status (*prepare)(void *device, const wh_prepare_request *request, wh_kernel **kernel);

    /* With two lanes: `await` holds a lane until the other has passed a mark. */
    whet_status (*mark)(void *queue, int lane, int mark);
    whet_status (*await)(void *queue, int lane, int mark);

    /* Optional. Launches between begin and end are recorded, not run. A NULL `recording` gives up.
     */
    whet_status (*capture_begin)(void *queue);
    whet_status (*capture_end)(void *queue, void **recording);
    whet_status (*replay)(void *queue, void *recording);
    void (*recording_free)(void *recording);

    /* For a device with memory of its own: host memory that it copies fastest, and its sums. */
    whet_status (*allocate_pinned)(size_t size, void **memory);
    void (*release_pinned)(void *memory);
    const wh_direct_sums *sums;

    /* Optional: WHET_DEVICE_LOST after a fault that nothing on the device survives. */
    whet_status (*health)(void *device);
    /* Optional, for the doctor. The copy is into another device of this backend, has a deadline,
     * and says whether it went from one to the other with no stop on the host. */
    void (*libraries)(void *device, wh_take_library take, void *user);
    whet_status (*copy_to_peer)(void *device, const void *from, void *peer, void *to, size_t size,
                                bool *direct);
} wh_backend;

/* The one symbol that the CUDA module exports. */
#define WH_MODULE_ENTRY "whet_cuda_backend"

#endif
