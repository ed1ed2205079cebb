/* whet_check must notice when a pass rewrites the backward graph wrongly. The linker sends the
 * calls of three passes here, where each runs and then has its work spoiled. */
#include "ops/ops.h"
#include "passes/passes.h"
#include "runtime/device.h"
#include "support.h"

/* Changes a node that the pass added, if it is of the right kind. */
typedef bool (*spoiler)(wh_node *node, const wh_node *previous);

typedef struct breakage {
    const char *pass;
    const char *model;
    spoiler spoil;
} breakage;

static const breakage *current;
static int spoiled;

static void spoil_once(const char *pass, whet_graph *graph, size_t old_values)
{
    const wh_node *previous = NULL;
    for (size_t i = 0; current && strcmp(pass, current->pass) == 0 && i < graph->nodes.count; i++) {
        wh_node *node = graph->nodes.items[i];
        if (node->out[0]->id < old_values || node->op->view)
            continue;
        if (current->spoil(node, previous)) {
            spoiled++;
            return;
        }
        previous = node;
    }
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
void __real_wh_recompute(whet_graph *graph);
void __wrap_wh_recompute(whet_graph *graph);
void __real_wh_rematerialise(whet_graph *graph, double least_bytes);
void __wrap_wh_rematerialise(whet_graph *graph, double least_bytes);
void __real_wh_concat_in_place(whet_graph *graph, const wh_device_info *device);
void __wrap_wh_concat_in_place(whet_graph *graph, const wh_device_info *device);

void __wrap_wh_recompute(whet_graph *graph)
{
    size_t old_values = graph->values.count;
    __real_wh_recompute(graph);
    spoil_once("recompute", graph, old_values);
}

void __wrap_wh_rematerialise(whet_graph *graph, double least_bytes)
{
    size_t old_values = graph->values.count;
    __real_wh_rematerialise(graph, least_bytes);
    spoil_once("rematerialise", graph, old_values);
}

void __wrap_wh_concat_in_place(whet_graph *graph, const wh_device_info *device)
{
    size_t old_values = graph->values.count;
    __real_wh_concat_in_place(graph, device);
    spoil_once("concat", graph, old_values);
}
// NOLINTEND(bugprone-reserved-identifier)

static bool swap_batch_norms_vectors(wh_node *node, const wh_node *previous)
{
    if (node->in_count < 3 || !wh_shape_equal(&node->in[1]->shape, &node->in[2]->shape))
        return false;
    whet_value *first = node->in[1];
    node->in[1] = node->in[2];
    node->in[2] = first;
    return true;
}

static bool read_the_input_one_step_early(wh_node *node, const wh_node *previous)
{
    whet_value *earlier = node->in[0]->producer->in[0];
    if (!wh_shape_equal(&earlier->shape, &node->in[0]->shape))
        return false;
    node->in[0] = earlier;
    return true;
}

static bool write_the_previous_part_again(wh_node *node, const wh_node *previous)
{
    if (!previous || !wh_shape_equal(&previous->in[1]->shape, &node->in[1]->shape))
        return false;
    node->in[1] = previous->in[1];
    return true;
}

static void a_broken_pass_is_caught(void **state)
{
    const breakage *how = *state;
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_model *model = open_at_size(how->model, 32, 32);
    whet_check_options options = {sizeof options, .train = true, .batch_size = 4};
    char *text;
    device->rematerialise_from = 0;
    current = NULL;
    spoiled = 0;
    expect_agreement(model, device, 4, how->model, NULL);
    current = how;
    FAILS(whet_check(&text, model, device, NULL, &options), WHET_INTERNAL_ERROR,
          "rewriting the graph changed what this computes");
    CHECK(spoiled > 0);
    whet_model_free(model);
    whet_device_free(device);
}

#define BREAK(pass, ...) \
    { \
        "a wrong " pass " is caught", a_broken_pass_is_caught, NULL, NULL, &(breakage) \
        { \
            pass, __VA_ARGS__ \
        } \
    }

TEST_MAIN(BREAK("recompute", "resnet18:width=25%,depths=1-1-1-1", swap_batch_norms_vectors),
          BREAK("rematerialise", "mobilenet_v2:width=35%,depth=30%", read_the_input_one_step_early),
          BREAK("concat", "densenet121:growth=4,depths=4-1-1-1", write_the_previous_part_again))
