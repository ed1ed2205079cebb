/* Executors and their programs. Each predictor or trainer owns one executor: a queue, an arena
 * that its programs share, and those programs, kept by the shapes of their inputs. */
#ifndef WH_RUNTIME_EXECUTOR_H
#define WH_RUNTIME_EXECUTOR_H

#include "passes/passes.h"
#include "runtime/device.h"

#define WH_MAX_PROGRAMS 16

typedef struct wh_executor wh_executor;
typedef struct wh_program wh_program;

/* Stands in for each launch, which it must run itself with wh_launch_now. */
typedef whet_status (*wh_observer)(void *user, wh_executor *executor, const wh_launch *launch);

struct wh_executor {
    whet_device *device;
    /* These may be changed until the first program is compiled. */
    whet_precision precision;
    wh_lowering lowering;
    bool fuse;
    wh_tuning tuning;
    bool isolate; /* no buffer is reused, and constants are computed afresh */
    wh_observer observer;
    void *observer_user;
    /* Makes the kernels of collective nodes. */
    whet_status (*prepare_collective)(void *link, const wh_prepare_request *request,
                                      wh_kernel **kernel);
    void *link;

    void *queue;
    void *arena;
    size_t arena_size;
    wh_program *programs[WH_MAX_PROGRAMS]; /* the most recently used first */
    int program_count;
};

/* A recording, then a host action. Either may be missing. */
typedef struct wh_segment {
    void *recording;
    const wh_launch *host_action;
} wh_segment;

typedef struct wh_replay {
    bool ready;
    const wh_program *then;
    WH_LIST(wh_segment) segments;
} wh_replay;

struct wh_program {
    wh_executor *executor;
    whet_graph *graph;
    uint64_t tag;
    wh_launch *launches;
    int launch_count;
    wh_memory_plan plan;
    void *boundary;                        /* the inputs and outputs */
    struct wh_shared_constant **constants; /* by value id */
    wh_replay replays[2];                  /* alone, and with another program after it */
    wh_scratch host_outputs;
};

/* The executor must be zeroed, and must be closed even if this fails. */
whet_status wh_executor_open(wh_executor *executor, whet_device *device, bool training,
                             void *stream);
void wh_executor_close(wh_executor *executor);

/* Says that its programs will run too few times to repay autotuning. They are then untuned, unless
 * the device is always to tune. */
void wh_executor_expect_few_runs(wh_executor *executor);

/* A graph that lowers operators as this executor's programs need. NULL if memory ran out. */
whet_graph *wh_executor_graph(wh_executor *executor);

/* Adds an input that matches a tensor in type, shape and layout. */
whet_value *wh_input_like(whet_graph *graph, const whet_tensor *tensor);

/* The program with this tag whose inputs match the tensors, or NULL. */
wh_program *wh_executor_find(wh_executor *executor, uint64_t tag, const whet_tensor *inputs,
                             size_t count);

/* Takes the graph, even on failure. Outputs become plain, and f32 unless they are integers.
 * This may free the least recently used program. */
whet_status wh_executor_compile(wh_executor *executor, whet_graph *graph, uint64_t tag,
                                wh_program **out);

/* Frees every program. */
void wh_executor_clear(wh_executor *executor);

whet_status wh_executor_copy(wh_executor *executor, wh_copy_kind kind, void *to, const void *from,
                             size_t size);
whet_status wh_executor_fill(wh_executor *executor, void *memory, int byte, size_t size);
whet_status wh_executor_wait(wh_executor *executor);

/* Copies strided device memory to plain f32 on the host. */
whet_status wh_executor_read(wh_executor *executor, float *plain, const void *memory,
                             whet_dtype dtype, const wh_shape *shape, const int64_t *strides);

/* Copies one tensor to each input. A tensor without data gives zeros. */
whet_status wh_program_feed(wh_program *program, const whet_tensor *inputs);

/* Starts a program and then, unless it is NULL, another: as one recording where the device has
 * them. */
whet_status wh_program_run(wh_program *program, wh_program *then);

/* Describes an output. One in host memory has been waited for, and lasts until the next run. */
whet_status wh_program_output(wh_program *program, size_t index, whet_memory memory,
                              whet_tensor *tensor);

/* For observers: runs one launch and waits for it. */
whet_status wh_launch_now(wh_executor *executor, const wh_launch *launch);

/* Runs a program again on the inputs that it has, until a launch gives a result that is not finite,
 * and names that launch. If none does, `name` stays as it is. */
enum { WH_GROUP_NAME_SIZE = 256 };
whet_status wh_find_first_not_finite(wh_program *program, char name[WH_GROUP_NAME_SIZE]);

/* "layer1.0.bn1 (normalise+relu)" */
void wh_name_group(const wh_group *group, char *name, size_t size);

#endif
