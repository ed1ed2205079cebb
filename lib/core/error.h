/* Recording why a call failed, and reading the option structs that callers pass. */
#ifndef WH_CORE_ERROR_H
#define WH_CORE_ERROR_H

#include <whet/status.h>

#define WH_MESSAGE_SIZE 1024
#define WH_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define WH_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define WH_MIN(a, b) ((a) < (b) ? (a) : (b))
#define WH_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Sets the calling thread's message. The arguments may include whet_last_error() itself. */
void wh_set_error(const char *format, ...) WH_PRINTF(1, 2);

/* Macros, so that static analysis sees which status comes back. */
#define WH_FAIL(status, ...) (wh_set_error(__VA_ARGS__), (status))

#define WH_TRY(call) \
    do { \
        whet_status tried = (call); \
        if (tried != WHET_OK) \
            return tried; \
    } while (0)

#define WH_REQUIRE(condition, ...) \
    do { \
        if (!(condition)) \
            return WH_FAIL(WHET_INVALID_ARGUMENT, __VA_ARGS__); \
    } while (0)

#define WH_NOT_NULL(pointer) WH_REQUIRE(pointer, "%s: %s is NULL", __func__, #pointer)

/* Opens a function that makes a handle. */
#define WH_CLEAR_OUT(out) \
    do { \
        WH_NOT_NULL(out); \
        *(out) = NULL; \
    } while (0)

/* Puts "context: " before the message of a failed status, and passes the status on. */
static inline whet_status wh_in_context(whet_status status, const char *context)
{
    if (status != WHET_OK)
        wh_set_error("%s: %s", context, whet_last_error());
    return status;
}

/* Copies as much of `known` as fits in a caller's struct of `size` bytes, and records that size. */
void wh_sized_write(void *callers, size_t size, const void *known, size_t known_size);

/* Lays a caller's struct, which may be NULL or from an older release, over the defaults in `known`.
 */
whet_status wh_sized_read(void *known, size_t known_size, const void *callers, const char *type);

/* Declares `name` as the complete form of the caller's options. */
#define WH_READ_OPTIONS(type, name, callers) \
    type name; \
    type##_init(&(name), sizeof(name)); \
    WH_TRY(wh_sized_read(&(name), sizeof(name), callers, #type))

#endif
