/* Compares each launch with the same nodes on a reference device, given the very values that the
 * launch read. Errors therefore never build up, and no ReLU flips between the two sides. */
#include "runtime/compare.h"

#include "core/random.h"

#include <stdio.h>

enum { MAX_LISTED_FAILURES = 100 };

/* One element may be this much further off than the whole tensor. */
static const double element_factor = 4;
/* tf32 rounds its inputs to 10 bits, which gives about 3e-4. */
static const double tf32_limit = 2e-3;
/* A result this large may round to infinity in fp16, whose largest number is 65504. */
static const float fp16_edge = 65400;

/* A launch's inputs, then its outputs, as plain f32. */
typedef struct snapshot {
    const wh_group *group;
    wh_pool pool;
    float **values;
    /* For an epilogue whose producer's result was never stored: that result's place among the
     * inputs, where the reference's stands in for it, and the producer's own snapshot. */
    int produced;
    struct snapshot *producer;
} snapshot;

/* The absolute error that is no kernel's fault. */
typedef struct noise {
    double norm;
    double largest;
} noise;

double wh_error_limit(whet_dtype dtype)
{
    /* Correct kernels give about 1e-6 in f32. In 16 bits, rounding the result gives 2e-4 and 2e-3.
     */
    if (!wh_is_float(dtype))
        return 1e-12;
    return dtype == WHET_BF16 ? 5e-3 : dtype == WHET_F16 ? 1e-3 : 1e-5;
}

static double distance(float a, float b)
{
    return a == b ? 0 : isfinite(a) && isfinite(b) ? fabs((double)a - b) : INFINITY;
}

static double norm_of(const float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += isfinite(values[i]) ? (double)values[i] * values[i] : 0;
    return sqrt(sum);
}

static noise difference(const float *a, const float *b, size_t count)
{
    noise found = {0};
    for (size_t i = 0; i < count; i++) {
        double apart = distance(a[i], b[i]);
        found.norm += apart * apart;
        found.largest = WH_MAX(found.largest, apart);
    }
    found.norm = sqrt(found.norm);
    return found;
}

static double share(double excess, double size)
{
    return excess <= 0 ? 0 : size > 0 ? excess / size : INFINITY;
}

double wh_relative_error(const float *a, const float *b, size_t count)
{
    return share(difference(a, b, count).norm, norm_of(b, count));
}

/* The relative error beyond a floor, of the whole tensor or of its worst element. */
static double error_beyond(const float *got, const float *expected, size_t count, noise floor)
{
    double size = norm_of(expected, count);
    double typical = size / sqrt((double)count);
    double error = share(difference(got, expected, count).norm - floor.norm, size);
    for (size_t i = 0; i < count && isfinite(error); i++) {
        double element = share(distance(got[i], expected[i]) - floor.largest,
                               element_factor * (fabsf(expected[i]) + typical));
        error = WH_MAX(error, element);
    }
    return error;
}

void wh_comparison_record(wh_comparison *comparison, const char *name, double error, double limit)
{
    char labelled[sizeof comparison->worst_node];
    snprintf(labelled, sizeof labelled, "%s%s", comparison->label ? comparison->label : "", name);
    if (comparison->checked++ == 0 ||
        error / limit > comparison->worst_error / comparison->worst_limit) {
        memcpy(comparison->worst_node, labelled, sizeof labelled);
        comparison->worst_error = error;
        comparison->worst_limit = limit;
    }
    if (!(error <= limit) && comparison->failed++ < MAX_LISTED_FAILURES)
        json_array_append_new(comparison->failures,
                              json_pack("{sssosf}", "node", labelled, "error",
                                        wh_json_number(error), "limit", limit));
}

static size_t count_of(const whet_value *value)
{
    return (size_t)wh_shape_count(&value->shape);
}

/* The same operator, with an output of its own. */
static const wh_op *without_state(whet_graph *graph, const wh_op *op)
{
    wh_op *pure = wh_graph_allocate(graph, 1, sizeof *pure);
    if (pure) {
        *pure = *op;
        pure->writes_state = false;
    }
    return pure;
}

/* A graph of the group's nodes alone. With `as_run`, values keep the types and layouts that they
 * had. */
static whet_graph *extract(const wh_group *group, const whet_tensor *inputs, bool as_run)
{
    whet_graph *graph;
    if (whet_graph_create(&graph) != WHET_OK)
        return NULL;
    whet_value **map =
        wh_graph_allocate(graph, group->out[0]->graph->values.count, sizeof(whet_value *));
    graph->origin = group->nodes[0]->name;
    for (int i = 0; map && i < group->in_count; i++) {
        const whet_value *in = group->in[i];
        map[in->id] = wh_input_like(graph, &inputs[i]);
        if (as_run || !wh_is_float(in->dtype))
            map[in->id] = wh_convert(graph, map[in->id], in->dtype, in->layout);
    }
    for (int i = 0; map && i < group->node_count; i++) {
        wh_node node = *group->nodes[i];
        graph->keep_f32 = node.keep_f32;
        if (node.op->writes_state)
            node.op = without_state(graph, node.op);
        if (node.op && wh_emit_copy(graph, &node, map) && as_run)
            map[node.out[0]->id]->dtype = node.out[0]->dtype;
    }
    for (int i = 0; map && i < group->out_count; i++) {
        char name[24];
        snprintf(name, sizeof name, "output %d", i);
        whet_graph_output(graph, name, map[group->out[i]->id]);
    }
    return graph;
}

/* Runs the group's nodes on the snapshot's inputs, as the executor's only program. */
static whet_status run_extracted(wh_executor *executor, snapshot *seen, bool as_run,
                                 wh_program **program)
{
    const wh_group *group = seen->group;
    whet_tensor *inputs = wh_pool_allocate(&seen->pool, (size_t)group->in_count, sizeof *inputs);
    if (!inputs)
        return WHET_OUT_OF_MEMORY;
    for (int i = 0; i < group->in_count; i++)
        inputs[i] = wh_tensor_over(seen->values[i], WHET_F32, &group->in[i]->shape);
    wh_executor_clear(executor);
    WH_TRY(wh_executor_compile(executor, extract(group, inputs, as_run), 0, program));
    WH_TRY(wh_program_feed(*program, inputs));
    return wh_program_run(*program, NULL);
}

/* The reference's outputs for the snapshot's inputs. */
static whet_status evaluate(wh_comparison *comparison, snapshot *seen, float ***outputs)
{
    wh_program *program;
    WH_TRY(run_extracted(&comparison->reference, seen, false, &program));
    *outputs = wh_pool_allocate(&seen->pool, (size_t)seen->group->out_count, sizeof(float *));
    for (int i = 0; *outputs && i < seen->group->out_count; i++) {
        whet_tensor result;
        size_t count = count_of(seen->group->out[i]);
        WH_TRY(wh_program_output(program, (size_t)i, WHET_MEMORY_HOST, &result));
        (*outputs)[i] = wh_pool_allocate(&seen->pool, count, sizeof(float));
        if (!(*outputs)[i])
            return WHET_OUT_OF_MEMORY;
        wh_load_floats((*outputs)[i], result.data, result.dtype, 0, 1, (int64_t)count);
    }
    return *outputs ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* Where terms cancel, a correct kernel's rounding can dwarf the result. How far the reference moves
 * when its inputs move by a few roundings measures that. Equal inputs stay equal and whole numbers
 * stay whole, so that no comparison changes its answer. */
static whet_status nudge_inputs(const snapshot *seen, double size, snapshot *nudged)
{
    const wh_group *group = nudged->group = seen->group;
    nudged->values = wh_pool_allocate(&nudged->pool, (size_t)group->in_count, sizeof(float *));
    for (int i = 0; nudged->values && i < group->in_count; i++) {
        float *values =
            wh_pool_copy(&nudged->pool, seen->values[i], count_of(group->in[i]) * sizeof(float));
        if (!values)
            return WHET_OUT_OF_MEMORY;
        for (size_t j = 0; j < count_of(group->in[i]); j++)
            if (values[j] != rintf(values[j]))
                values[j] *= (float)(1 + (wh_mix(0, wh_float_bits(values[j])) & 1 ? size : -size) *
                                             (0.5 + wh_uniform(1, wh_float_bits(values[j]))));
        nudged->values[i] = values;
    }
    return nudged->values ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* fp16 has no finer step than 2^-24; tensor cores and oneDNN flush below f32's 2^-126. */
static double finest_step(whet_dtype dtype)
{
    return dtype == WHET_F16 ? 0x1p-24 : 0x1p-126;
}

/* Moves each element of a result about as far as the kernel that makes it may be off. */
static void add_allowed_error(float *values, const whet_value *result)
{
    size_t count = count_of(result);
    double typical = norm_of(values, count) / sqrt((double)count);
    for (size_t i = 0; i < count; i++) {
        double size = wh_error_limit(result->dtype) * (fabsf(values[i]) + typical) / 2 +
                      finest_step(result->dtype);
        values[i] += (float)(wh_mix(2, i) & 1 ? size : -size);
    }
}

/* The reference's outputs for nudged inputs. An epilogue may also be off by what its producer's
 * error causes; with `cancels`, that includes the producer's own cancellation. */
static whet_status evaluate_nudged(wh_comparison *comparison, const snapshot *seen, double size,
                                   bool cancels, snapshot *nudged, float ***outputs)
{
    if (cancels) {
        WH_TRY(nudge_inputs(seen->producer, size, nudged));
        WH_TRY(evaluate(comparison, nudged, outputs));
    }
    WH_TRY(nudge_inputs(seen, size, nudged));
    if (cancels)
        nudged->values[seen->produced] = (*outputs)[0];
    if (seen->producer)
        add_allowed_error(nudged->values[seen->produced], seen->group->in[seen->produced]);
    return evaluate(comparison, nudged, outputs);
}

typedef struct judgement {
    double error;
    double limit;
    bool overflows;
} judgement;

static bool is_beyond_fp16(const float *values, const whet_value *value)
{
    bool beyond = false;
    for (size_t i = 0; value->dtype == WHET_F16 && i < count_of(value); i++)
        beyond |= fabsf(values[i]) >= fp16_edge;
    return beyond;
}

/* Whether the device's results stopped being finite where the reference's are too large for fp16.
 */
static bool overflows(const snapshot *seen, float **expected)
{
    const wh_group *group = seen->group;
    bool too_large =
        seen->producer && is_beyond_fp16(seen->values[seen->produced], group->in[seen->produced]);
    for (int i = 0; i < group->out_count; i++)
        too_large |= is_beyond_fp16(expected[i], group->out[i]);
    for (int i = 0; too_large && i < group->out_count; i++)
        if (!wh_all_finite(seen->values[group->in_count + i], count_of(group->out[i])))
            return true;
    return false;
}

/* Statistics are summed about one of the values. So a mean that lies near 0 is rounded as those
 * values are, and its error is measured against their standard deviation. */
static noise rounding_of_mean(const wh_group *group, int place, float **expected)
{
    const wh_node *node = group->out[place]->producer;
    noise found = {0};
    if (node->op->reduction != WH_REDUCE_STATISTICS || group->out[place] != node->out[0])
        return found;
    for (int i = 0; i < group->out_count; i++) {
        for (size_t j = 0; group->out[i] == node->out[1] && j < count_of(node->out[1]); j++) {
            double error = isfinite(expected[i][j]) ? 0x1p-20 * sqrtf(expected[i][j]) : 0;
            found = (noise){hypot(found.norm, error), WH_MAX(found.largest, error)};
        }
    }
    return found;
}

/* Finds the output that fares worst. `moved`, unless NULL, holds the outputs for nudged inputs. */
static judgement judge(const snapshot *seen, float **expected, float **moved, bool tf32)
{
    judgement worst = {0, 1, false};
    for (int i = 0; i < seen->group->out_count; i++) {
        const whet_value *out = seen->group->out[i];
        size_t count = count_of(out);
        bool is_rounded = wh_is_float(out->dtype) || (seen->group->region && out->dtype == WHET_U8);
        noise floor = moved && is_rounded ? difference(moved[i], expected[i], count) : (noise){0};
        if (!isfinite(floor.norm))
            floor = (noise){0};
        noise rounding = rounding_of_mean(seen->group, i, expected);
        floor.norm += rounding.norm + finest_step(out->dtype) * sqrt((double)count);
        floor.largest = 2 * floor.largest + rounding.largest + finest_step(out->dtype);
        double limit = tf32 ? tf32_limit : wh_error_limit(out->dtype);
        double error =
            error_beyond(seen->values[seen->group->in_count + i], expected[i], count, floor);
        if (error / limit >= worst.error / worst.limit)
            worst = (judgement){error, limit, false};
    }
    return worst;
}

/* How coarsely a kernel may round its terms before it adds them. Fused attention multiplies by
 * weights that it has rounded to 16 bits. */
static double inner_rounding(const wh_group *group, bool tf32)
{
    bool attends = group->nodes[0]->op->code == WH_OP_ATTENTION_BACKWARD;
    whet_dtype dtype = group->out[0]->dtype;
    return attends && dtype == WHET_BF16            ? 0x1p-8
           : tf32 || (attends && dtype == WHET_F16) ? 0x1p-11
                                                    : 0x1p-20;
}

static whet_status compare(wh_comparison *comparison, const wh_executor *executor, snapshot *seen,
                           judgement *found)
{
    bool tf32 = executor->precision == WHET_PRECISION_TF32 &&
                seen->group->nodes[0]->op->precision == WH_PRECISION_LOW;
    float **expected;
    WH_TRY(evaluate(comparison, seen, &expected));
    *found = judge(seen, expected, NULL, tf32);
    if (overflows(seen, expected)) {
        *found = (judgement){INFINITY, found->limit, true};
        return WHET_OK;
    }
    /* A fused multiply-add can put a ReLU's input on the other side of 0, and only one of two
     * opposite nudges does the same to the reference. */
    int attempts = seen->producer ? 4 : 2;
    for (int attempt = 0; found->error > found->limit && attempt < attempts; attempt++) {
        snapshot nudged = {0};
        float **moved;
        double size = inner_rounding(seen->group, tf32) * (attempt % 2 ? -1 : 1);
        whet_status status = evaluate_nudged(comparison, seen, size, attempt >= 2, &nudged, &moved);
        if (status == WHET_OK)
            *found = judge(seen, expected, moved, tf32);
        wh_pool_release(&nudged.pool);
        WH_TRY(status);
    }
    return WHET_OK;
}

/* Runs a failed group's nodes one at a time, compared in turn, to find the one at fault. */
static whet_status unfuse(wh_comparison *comparison, const wh_executor *executor, snapshot *seen)
{
    wh_executor apart = {0};
    wh_program *program;
    whet_status status = wh_executor_open(&apart, executor->device, false, NULL);
    apart.precision = executor->precision;
    apart.tuning = executor->tuning;
    apart.fuse = false;
    wh_comparison_watch(comparison, &apart);
    if (status == WHET_OK)
        status = run_extracted(&apart, seen, true, &program);
    wh_executor_close(&apart);
    return status;
}

/* Records a verdict on the snapshot's group, unless one of its nodes fails on its own. */
static whet_status conclude(wh_comparison *comparison, const wh_executor *executor, snapshot *seen,
                            const char *algorithm, judgement found)
{
    size_t failed_before = comparison->failed;
    if (found.error > found.limit && !found.overflows && seen->group->node_count > 1)
        WH_TRY(unfuse(comparison, executor, seen));
    if (comparison->failed != failed_before)
        return WHET_OK;
    char nodes[160];
    char name[sizeof comparison->worst_node];
    wh_name_group(seen->group, nodes, sizeof nodes);
    if (found.overflows)
        snprintf(name, sizeof name, "%s overflows fp16; use bf16 or f32", nodes);
    else
        snprintf(name, sizeof name, "%s%s%s", nodes, algorithm ? " with " : "",
                 algorithm ? algorithm : "");
    wh_comparison_record(comparison, name, found.error, found.limit);
    comparison->overflowed |= found.overflows;
    return WHET_OK;
}

static whet_status read_operands(wh_executor *executor, const wh_launch *launch, snapshot *seen,
                                 int first, int end)
{
    for (int i = first; i < end; i++) {
        const whet_value *value = wh_group_operand(launch->group, i);
        seen->values[i] = wh_pool_allocate(&seen->pool, count_of(value), sizeof(float));
        if (!seen->values[i])
            return WHET_OUT_OF_MEMORY;
        WH_TRY(wh_executor_read(executor, seen->values[i], launch->addresses[i], value->dtype,
                                &value->shape, value->strides));
    }
    return WHET_OK;
}

static whet_status run_and_record(wh_executor *executor, const wh_launch *launch, snapshot *seen)
{
    const wh_group *group = launch->group;
    int operands = group->in_count + group->out_count;
    seen->values = wh_pool_allocate(&seen->pool, (size_t)operands, sizeof(float *));
    if (!seen->values)
        return WHET_OUT_OF_MEMORY;
    WH_TRY(read_operands(executor, launch, seen, 0, group->in_count));
    /* All ones is a NaN in every float type, so an element that the kernel leaves unwritten shows.
     */
    for (int i = 0; i < group->out_count; i++)
        if (group->out[i]->base == group->out[i])
            WH_TRY(wh_executor_fill(executor, launch->addresses[group->in_count + i], 0xff,
                                    wh_bytes(group->out[i]->dtype, &group->out[i]->shape)));
    if (launch->kernel->workspace_size)
        WH_TRY(wh_executor_fill(executor, launch->workspace, 0xff, launch->kernel->workspace_size));
    WH_TRY(wh_launch_now(executor, launch));
    return read_operands(executor, launch, seen, group->in_count, operands);
}

/* Points a part's snapshot at those of its operands that the whole launch has. */
static whet_status select_part(snapshot *whole, const wh_group *group, snapshot *part)
{
    int operands = group->in_count + group->out_count;
    part->group = group;
    part->values = wh_pool_allocate(&whole->pool, (size_t)operands, sizeof(float *));
    for (int i = 0; part->values && i < operands; i++)
        for (int place = 0; place < whole->group->in_count + whole->group->out_count; place++)
            if (wh_group_operand(whole->group, place) == wh_group_operand(group, i))
                part->values[i] = whole->values[place];
    return part->values ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* Gives an epilogue the reference's result in place of the one that the device never stored. It is
 * rounded as the device rounds its own. */
static whet_status stand_in(wh_comparison *comparison, snapshot *producer, snapshot *epilogue)
{
    const whet_value *result = producer->group->out[0];
    int64_t count = wh_shape_count(&result->shape);
    float **made;
    WH_TRY(evaluate(comparison, producer, &made));
    void *rounded = wh_pool_allocate(&producer->pool, (size_t)count, wh_dtype_size(result->dtype));
    if (!rounded)
        return WHET_OUT_OF_MEMORY;
    wh_store_floats(rounded, result->dtype, 0, 1, made[0], count);
    wh_load_floats(made[0], rounded, result->dtype, 0, 1, count);
    epilogue->producer = producer;
    while (epilogue->group->in[epilogue->produced] != result)
        epilogue->produced++;
    epilogue->values[epilogue->produced] = made[0];
    return WHET_OK;
}

/* A kernel with an epilogue is compared as it really runs. Asking it to store its producer's result
 * would make it another kernel, so the two are told apart only where it does that anyway. */
static whet_status compare_fused(wh_comparison *comparison, const wh_executor *executor,
                                 snapshot *whole, const char *algorithm, snapshot parts[2])
{
    const wh_group *group = whole->group;
    judgement found;
    WH_TRY(select_part(whole, group->producer, &parts[0]));
    WH_TRY(select_part(whole, group->epilogue, &parts[1]));
    if (group->out[0] != group->producer->out[0]) {
        WH_TRY(stand_in(comparison, &parts[0], &parts[1]));
        WH_TRY(compare(comparison, executor, &parts[1], &found));
        return conclude(comparison, executor, whole, algorithm, found);
    }
    for (int i = 0; i < 2 && !comparison->overflowed; i++) {
        WH_TRY(compare(comparison, executor, &parts[i], &found));
        WH_TRY(conclude(comparison, executor, &parts[i], algorithm, found));
    }
    return WHET_OK;
}

static whet_status compare_launch(wh_comparison *comparison, wh_executor *executor,
                                  const wh_launch *launch, snapshot *whole, snapshot parts[2])
{
    const char *algorithm = launch->kernel->algorithm;
    if (algorithm)
        wh_json_set(&comparison->algorithms, algorithm,
                    json_integer(1 + json_integer_value(
                                         json_object_get(comparison->algorithms, algorithm))));
    WH_TRY(run_and_record(executor, launch, whole));
    if (launch->group->epilogue)
        return compare_fused(comparison, executor, whole, algorithm, parts);
    judgement found;
    WH_TRY(compare(comparison, executor, whole, &found));
    return conclude(comparison, executor, whole, algorithm, found);
}

static whet_status observe(void *user, wh_executor *executor, const wh_launch *launch)
{
    wh_comparison *comparison = user;
    if (comparison->overflowed)
        return wh_launch_now(executor, launch);
    snapshot seen[3] = {{.group = launch->group}};
    whet_status status = compare_launch(comparison, executor, launch, &seen[0], &seen[1]);
    for (size_t i = 0; i < WH_COUNT(seen); i++)
        wh_pool_release(&seen[i].pool);
    return status;
}

void wh_comparison_watch(wh_comparison *comparison, wh_executor *executor)
{
    executor->isolate = true;
    executor->observer = observe;
    executor->observer_user = comparison;
}

whet_status wh_comparison_open(wh_comparison *comparison, whet_device *against)
{
    WH_TRY(wh_executor_open(&comparison->reference, against, false, NULL));
    comparison->reference.precision = WHET_PRECISION_F32;
    comparison->reference.fuse = against->info.fuses;
    comparison->failures = json_array();
    comparison->algorithms = json_object();
    return comparison->failures && comparison->algorithms
               ? WHET_OK
               : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
}

void wh_comparison_close(wh_comparison *comparison)
{
    wh_executor_close(&comparison->reference);
    json_decref(comparison->failures);
    json_decref(comparison->algorithms);
}
