/* The per-thread error message, and structs that start with their own size. */
#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[WH_MESSAGE_SIZE];

void wh_set_error(const char *format, ...)
{
    char text[WH_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
}

const char *whet_last_error(void)
{
    return message;
}

const char *whet_status_name(whet_status status)
{
    static const char *const names[] = {
        "ok",        "invalid argument", "unsupported",    "out of memory",
        "I/O error", "bad file",         "device lost",    "timed out",
        "cancelled", "diverged",         "internal error", "peer failed"};
    return (size_t)status < WH_COUNT(names) ? names[status] : "unknown status";
}

const char *whet_version(void)
{
    return PACKAGE_VERSION;
}

void wh_sized_write(void *callers, size_t size, const void *known, size_t known_size)
{
    if (!callers || size < sizeof size)
        return;
    memset(callers, 0, size);
    memcpy(callers, known, WH_MIN(size, known_size));
    memcpy(callers, &size, sizeof size);
}

whet_status wh_sized_read(void *known, size_t known_size, const void *callers, const char *type)
{
    if (!callers)
        return WHET_OK;
    size_t size = *(const size_t *)callers;
    WH_REQUIRE(size > sizeof size && size % sizeof size == 0 && size <= 4096,
               "a %s has struct_size %zu: fill it with %s_init first", type, size, type);
    if (size > known_size)
        return WH_FAIL(WHET_UNSUPPORTED, "this %s comes from a later release than whet %s", type,
                       PACKAGE_VERSION);
    memcpy(known, callers, size);
    memcpy(known, &known_size, sizeof known_size);
    return WHET_OK;
}
