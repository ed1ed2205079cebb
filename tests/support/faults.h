/* Makes one of the library's calls to the system fail, and counts the blocks that it has not freed.
 * The linker sends those calls here; tests/Makefile.am lists them. */
#ifndef WH_TESTS_FAULTS_H
#define WH_TESTS_FAULTS_H

#include "support.h"

typedef enum fault_kind {
    FAULT_HOST_MEMORY,
    FAULT_MODULE_MEMORY,
    FAULT_DEVICE_MEMORY,
    FAULT_FILES
} fault_kind;

/* From now on the call of that kind with this number, from 0, fails. A lasting fault fails those
 * after it too. */
void arm_fault(fault_kind kind, long number, bool lasting);

/* Returns whether the fault was reached. */
bool disarm_fault(void);

/* Blocks of host and device memory, and open files. */
long count_resources(void);

/* Sends a device's allocations here too. */
void watch_device(whet_device *device);

/* For the stand-ins: whether this call is to fail, and the blocks that are counted. */
#pragma GCC visibility push(default)
bool fails(fault_kind kind);
void *remember(void *block);
void forget(const void *block);
#pragma GCC visibility pop

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAP(type, name, parameters) \
    type __real_##name parameters; \
    type __wrap_##name parameters; \
    type __wrap_##name parameters
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
