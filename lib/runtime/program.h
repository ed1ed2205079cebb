/* What the files that compile, fill and run a program share. All of it needs the device entered. */
#ifndef WH_RUNTIME_PROGRAM_H
#define WH_RUNTIME_PROGRAM_H

#include "runtime/executor.h"

/* Constant bytes on a device, shared by every program that needs them. */
typedef struct wh_shared_constant {
    struct wh_shared_constant *next;
    uint64_t identity;
    int references;
    void *memory;
    size_t size;
    wh_blob *blob; /* when `memory` is that blob's own */
} wh_shared_constant;

/* In compile.c. The program must be freed even if this fails. */
whet_status wh_program_compile(wh_program *program);
void wh_program_free(wh_program *program);

/* Where a value starts on the device, for the executor's present arena. */
void *wh_value_address(const wh_program *program, const whet_value *value);
whet_status wh_launch_prepare(wh_program *program, wh_launch *launch);

/* Points every launch at the present arena. */
void wh_program_bind(wh_program *program);

/* In constants.c: finds or computes the constants that the groups outside them read. */
whet_status wh_acquire_constants(wh_program *program, wh_group_list groups);
void wh_release_constants(wh_program *program);

/* In debug.c: runs a launch as the debug option says. Once `reported` is set, no more results are
 * looked through. */
#define WH_GUARD_SIZE WH_ALIGNMENT
whet_status wh_debug_launch(const wh_program *program, const wh_launch *launch, bool *reported);

/* In run.c. */
whet_status wh_replay_record(wh_program *program, wh_replay *replay, const wh_program *then);
void wh_replay_forget(wh_program *program, wh_replay *replay);

#endif
