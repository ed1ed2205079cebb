/* The attributes of the operators that have kernels. Backends see these and nothing else of ops/.
 */
#ifndef WH_OPS_ATTRIBUTES_H
#define WH_OPS_ATTRIBUTES_H

#include "ops/indexing.h"
#include "ops/window.h"

#include "core/shape.h"

/* Reductions. */
typedef struct wh_axes {
    unsigned mask; /* bit i: axis i is reduced */
} wh_axes;

/* [rows, inner] times [inner, columns], each optionally stored transposed. All three
 * operands may have an axis of matrices in front. */
typedef struct wh_matmul {
    int transpose_a;
    int transpose_b;
} wh_matmul;

/* Query, key, value and result are [N, tokens, heads, size]. "attention_forward" also gives, in
 * f32, each query's log-sum-exp of scores: [N, heads, tokens, 1]. "attention_backward" takes those
 * five and the result's gradient, and gives the three gradients stacked: [3, N, tokens, heads,
 * size]. */
typedef struct wh_attention {
    float scale;
    /* Fused only: all three inputs are one value, with the heads of each in turn, as is their
     * gradient. */
    int packed;
} wh_attention;

typedef struct wh_top_k {
    int axis;
    int k;
} wh_top_k;

/* Concatenation. */
typedef struct wh_axis {
    int axis;
} wh_axis;

/* The input is the graph's draws. Element i of a sample, in row-major order, is 1 when
 * wh_mix(wh_sample_key(...), i) reaches the threshold. */
typedef struct wh_random_mask {
    uint64_t key;
    uint64_t threshold;
    wh_shape shape;
} wh_random_mask;

/* "resample" has no attributes. After the image come an f32 table for its height and one for its
 * width. Each has a row per output: the first input that it draws on, then a weight per tap. Taps
 * stay inside the image, and one of weight 0 is not read.
 *
 * "upsampled_loss" takes logits [N, C, H, w], such a table of two taps that widens them to W, and
 * f32 labels [N, 1, H, W]. It gives each pixel's cross-entropy, which is 0 for a label that is no
 * class, and its log-sum-exp. "upsampled_loss_gradient" takes the same three, the log-sum-exp, the
 * losses' f32 gradient and the transposed table. It gives the logits' gradient.
 *
 * "histogram" counts how many of its f32 input's elements fall in each of its output's places. */

#endif
