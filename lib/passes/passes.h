/* The compiler's passes, in the order in which they run. All but the first change their graph in
 * place, and record any error in it. */
#ifndef WH_PASSES_PASSES_H
#define WH_PASSES_PASSES_H

#include "backend.h"
#include "ops/ops.h"

/* Gives the constant or state that stands for a weight of the source graph. */
typedef whet_value *(*wh_bind_weight)(void *user, whet_graph *graph, const whet_value *weight);

typedef struct wh_specialisation {
    const whet_graph *source;
    whet_value *const *inputs; /* with known shapes, one per input of the source */
    wh_bind_weight bind;
    void *user;
    bool fold_batch_norm; /* into the convolution before it, where both are constant */
} wh_specialisation;

/* Adds a lowered copy of a source graph. Returns the new value for each of the source's ids (NULL
 * for one that was folded away, or that needs an input which is NULL), or NULL on failure. */
whet_value **wh_specialise(whet_graph *graph, const wh_specialisation *how);

/* Receives a leaf's gradient as soon as that is complete, so that it need not be kept for long. */
typedef void (*wh_take_gradient)(void *user, whet_graph *graph, whet_value *leaf,
                                 whet_value *gradient);

/* Adds the backward pass of `loss`, whose own gradient is `seed`, to each leaf that needs one.
 * Returns the gradients of computed values, by id; or NULL on failure. */
whet_value **wh_add_gradients(whet_graph *graph, whet_value *loss, whet_value *seed,
                              wh_take_gradient take, void *user);

/* Removes the nodes that lead to no output and no state. */
void wh_prune(whet_graph *graph);

/* Once gradients are made, a detach does nothing, and would cost a launch after a reduction. */
void wh_bypass_detaches(whet_graph *graph);

/* Gives quantized convolutions and matmuls integer kernels, and their operands the type u8. The
 * nodes that this leaves unused are still to prune. */
void wh_fold_quantization(whet_graph *graph, const wh_backend *backend, void *device,
                          whet_layout layout);

/* Gives convolutions with constant weights a multiple of channels on both sides. The nodes that
 * this leaves unused are still to prune. */
void wh_pad_channels(whet_graph *graph, int multiple);

/* Gives every value its type under a precision, and inserts the casts. */
void wh_assign_precision(whet_graph *graph, whet_precision precision);

/* Moves the reshape after a linear layer's matmul past the pointwise nodes that follow, so that
 * those can be its fused epilogue. The nodes that this leaves unused are still to prune. */
void wh_flatten_after_matmuls(whet_graph *graph);

/* Gives 16-bit matmuls the bias and the residual that are added to them, as operands. With
 * `fuses_regions`, one that has more after it is left for a fused epilogue. The nodes that this
 * leaves unused are still to prune. */
void wh_fuse_gemm_epilogues(whet_graph *graph, bool fuses_regions);

/* Replaces the casts of the graph's `parameters` to 16 bits by views of one cast of them all. The
 * nodes that this leaves unused are still to prune. */
void wh_merge_weight_casts(whet_graph *graph);

/* Records what each value computes, for wh_verify_rewrites. NULL if the graph has failed. */
typedef struct wh_numbering wh_numbering;
const wh_numbering *wh_number_values(whet_graph *graph);

/* Turns each run of concatenations that extend one value into writes to one buffer, and views of
 * it.
 */
void wh_concat_in_place(whet_graph *graph, const wh_device_info *device);

/* Gives a late reader of a cheap pointwise result its own copy of the nodes that make it, where the
 * result then need not be stored or read. The nodes that this leaves unused are still to prune. */
void wh_recompute(whet_graph *graph);

/* Has the backward pass make some activations again, if the convolutions' results come to at least
 * `least_bytes`. */
void wh_rematerialise(whet_graph *graph, double least_bytes);

/* The layout pass, in layout/, comes here. */

/* The shape that a pointwise node or a reduction walks over. */
static inline const wh_shape *wh_index_space(const wh_node *node)
{
    return node->op->reduction ? &node->in[0]->shape : &node->out[0]->shape;
}

typedef struct wh_group_list {
    wh_group *items;
    size_t count;
} wh_group_list;

/* Turns the nodes into launches, in an order that can run. Views get none. Unless `fuse` is set,
 * each holds one node. The list lives as long as the graph. */
wh_group_list wh_fuse(whet_graph *graph, const wh_device_info *device, bool fuse);

/* Describes a group of pointwise nodes and reductions as a region. With `by_channel`, axis 1 is
 * merged with no other. */
const wh_region *wh_describe_region(whet_graph *graph, const wh_group *group, bool by_channel);
/* Likewise for one that runs by row, along this axis of the shape that its widest nodes have. */
const wh_region *wh_describe_rows(whet_graph *graph, const wh_group *group, const wh_shape *space,
                                  int axis);

/* Joins convolutions and the like to the regions that read them, where the backend takes that. */
void wh_fuse_epilogues(whet_graph *graph, wh_group_list *groups, const wh_backend *backend);

/* Joins the regions around reductions over rows that are short enough for the device. */
void wh_fuse_rows(whet_graph *graph, wh_group_list *groups, const wh_device_info *device);

/* Fails the graph, naming the first wrong node, unless the groups in their order compute what the
 * graph did when it was numbered. */
void wh_verify_rewrites(whet_graph *graph, const wh_numbering *before, wh_group_list groups);

#define WH_NO_LAUNCH (-1)

typedef struct wh_launch {
    const wh_group *group;
    wh_kernel *kernel;
    int lane;
    int waits_for; /* a launch on the other lane, or WH_NO_LAUNCH */
    bool awaited;  /* another launch, or the end of a segment, waits for this one */
    int ends_by;   /* every launch after this index starts after this one has ended */
    size_t workspace_offset;
    void *workspace;
    void **addresses;
} wh_launch;

/* Moves side work to a second lane, if there is one, and sets the waits between the lanes. */
void wh_schedule(whet_graph *graph, wh_launch *launches, int count, int lanes);

typedef struct wh_memory_plan {
    size_t *offsets; /* by value id */
    size_t arena_size;
    size_t boundary_size;
} wh_memory_plan;

/* Whether a buffer is one of the graph's inputs or outputs. They lie outside the arena, which
 * other programs share. */
bool wh_is_boundary(const whet_value *value);

/* Places every buffer and workspace, with `guard` unused bytes on each side. Without `reuse`, no
 * two share memory. */
wh_memory_plan wh_plan_memory(whet_graph *graph, wh_launch *launches, int count, bool reuse,
                              size_t guard);

#endif
