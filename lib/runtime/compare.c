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

/* A launch's inputs, then its outputs, as plain f32. */
typedef struct snapshot {
    const wh_group *group;
    wh_pool pool;
    float **values;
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
    if (comparison->checked++ == 0 ||
        error / limit > comparison->worst_error / comparison->worst_limit) {
        snprintf(comparison->worst_node, sizeof comparison->worst_node, "%s", name);
        comparison->worst_error = error;
        comparison->worst_limit = limit;
    }
    if (!(error <= limit) && comparison->failed++ < MAX_LISTED_FAILURES)
        json_array_append_new(
            comparison->failures,
            json_pack("{sssosf}", "node", name, "error", wh_json_number(error), "limit", limit));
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
static whet_status evaluate_nudged(wh_comparison *comparison, const snapshot *seen, double size,
                                   snapshot *nudged, float ***outputs)
{
    const wh_group *group = seen->group;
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
    return nudged->values ? evaluate(comparison, nudged, outputs) : WHET_OUT_OF_MEMORY;
}

/* Finds the output that fares worst. `moved`, unless NULL, holds the outputs for nudged inputs. */
static void judge(const snapshot *seen, float **expected, float **moved, bool tf32, double *error,
                  double *limit)
{
    *error = 0;
    *limit = 1;
    for (int i = 0; i < seen->group->out_count; i++) {
        const whet_value *out = seen->group->out[i];
        size_t count = count_of(out);
        noise floor = moved && wh_is_float(out->dtype) ? difference(moved[i], expected[i], count)
                                                       : (noise){0};
        if (!isfinite(floor.norm))
            floor = (noise){0};
        /* fp16 has no finer step than 2^-24; tensor cores and oneDNN flush below f32's 2^-126. */
        double step = out->dtype == WHET_F16 ? 0x1p-24 : 0x1p-126;
        floor.norm += step * sqrt((double)count);
        floor.largest = 2 * floor.largest + step;
        double own_limit = tf32 ? tf32_limit : wh_error_limit(out->dtype);
        double own_error =
            error_beyond(seen->values[seen->group->in_count + i], expected[i], count, floor);
        if (own_error / own_limit >= *error / *limit) {
            *error = own_error;
            *limit = own_limit;
        }
    }
}

/* Runs a failed group's nodes one at a time, compared in turn, to find the one at fault. */
static whet_status unfuse(wh_comparison *comparison, const wh_executor *executor, snapshot *seen)
{
    wh_executor apart = {0};
    wh_program *program;
    whet_status status = wh_executor_open(&apart, executor->device, false, NULL);
    apart.precision = executor->precision;
    apart.fuse = false;
    wh_comparison_watch(comparison, &apart);
    if (status == WHET_OK)
        status = run_extracted(&apart, seen, true, &program);
    wh_executor_close(&apart);
    return status;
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

static whet_status compare(wh_comparison *comparison, const wh_executor *executor, snapshot *seen,
                           snapshot *nudged)
{
    const wh_group *group = seen->group;
    bool tf32 = executor->precision == WHET_PRECISION_TF32 &&
                group->nodes[0]->op->precision == WH_PRECISION_LOW;
    float **expected;
    float **moved;
    double error;
    double limit;
    WH_TRY(evaluate(comparison, seen, &expected));
    judge(seen, expected, NULL, tf32, &error, &limit);
    if (error > limit) {
        WH_TRY(evaluate_nudged(comparison, seen, tf32 ? 0x1p-11 : 0x1p-20, nudged, &moved));
        judge(seen, expected, moved, tf32, &error, &limit);
    }
    size_t failed_before = comparison->failed;
    if (error > limit && group->node_count > 1)
        WH_TRY(unfuse(comparison, executor, seen));
    if (comparison->failed == failed_before) {
        char name[sizeof comparison->worst_node];
        wh_name_group(group, name, sizeof name);
        wh_comparison_record(comparison, name, error, limit);
    }
    return WHET_OK;
}

/* Compares a group whose operands are among those of a launch. */
static whet_status compare_part(wh_comparison *comparison, const wh_executor *executor,
                                const snapshot *whole, const wh_group *part)
{
    snapshot seen = {.group = part};
    snapshot nudged = {.group = part};
    int operands = part->in_count + part->out_count;
    seen.values = wh_pool_allocate(&seen.pool, (size_t)operands, sizeof(float *));
    for (int i = 0; seen.values && i < operands; i++) {
        int place = 0;
        while (wh_group_operand(whole->group, place) != wh_group_operand(part, i))
            place++;
        seen.values[i] = whole->values[place];
    }
    whet_status status =
        seen.values ? compare(comparison, executor, &seen, &nudged) : WHET_OUT_OF_MEMORY;
    wh_pool_release(&seen.pool);
    wh_pool_release(&nudged.pool);
    return status;
}

/* A chain rounds the result between its parts, so each is compared on its own. */
static whet_status observe(void *user, wh_executor *executor, const wh_launch *launch)
{
    const wh_group *group = launch->group;
    snapshot seen = {.group = group};
    whet_status status = run_and_record(executor, launch, &seen);
    if (status == WHET_OK)
        status = compare_part(user, executor, &seen, wh_producer(group));
    if (status == WHET_OK && group->consumer)
        status = compare_part(user, executor, &seen, group->consumer);
    wh_pool_release(&seen.pool);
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
    comparison->failures = json_array();
    return comparison->failures ? WHET_OK
                                : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
}

void wh_comparison_close(wh_comparison *comparison)
{
    wh_executor_close(&comparison->reference);
    json_decref(comparison->failures);
}
