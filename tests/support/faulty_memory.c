/* Stand-ins for the C library's allocation functions: in the program, and in its copy of the CUDA
 * module, whose faults are of a kind of their own. */
#include "faults.h"

#include <errno.h>
#include <pthread.h>

#ifndef FAULT_KIND
#define FAULT_KIND FAULT_HOST_MEMORY
#endif

/* The linker chooses these names.
 * NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)
 */
#define WRAP_ALLOCATION(name, parameters, ...) \
    WRAP(void *, name, parameters) \
    { \
        return fails(FAULT_KIND) ? NULL : remember(__real_##name(__VA_ARGS__)); \
    }

/* clang-format off */
WRAP_ALLOCATION(malloc, (size_t size), size)
WRAP_ALLOCATION(calloc, (size_t count, size_t size), count, size)
WRAP_ALLOCATION(aligned_alloc, (size_t alignment, size_t size), alignment, size)
/* clang-format on */

WRAP(void *, realloc, (void *block, size_t size))
{
    if (fails(FAULT_KIND))
        return NULL;
    forget(block);
    return remember(__real_realloc(block, size));
}

WRAP(void *, reallocarray, (void *block, size_t count, size_t size))
{
    return __wrap_realloc(block, count * size);
}

WRAP(int, vasprintf, (char **text, const char *format, va_list arguments))
{
    int length = fails(FAULT_KIND) ? -1 : __real_vasprintf(text, format, arguments);
    if (length >= 0)
        remember(*text);
    return length;
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument))
{
    return fails(FAULT_KIND) ? EAGAIN : __real_pthread_create(thread, attributes, start, argument);
}

WRAP(FILE *, open_memstream, (char **text, size_t *size))
{
    return fails(FAULT_KIND) ? NULL : __real_open_memstream(text, size);
}

WRAP(void, free, (void *block))
{
    forget(block);
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp) */
