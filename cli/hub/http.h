/* One attempt at a request, which retry.c repeats. */
#ifndef WH_CLI_HUB_HTTP_H
#define WH_CLI_HUB_HTTP_H

#include "hub.h"

enum {
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_TIMEOUT = 408,
    HTTP_BAD_RANGE = 416,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_NOT_IMPLEMENTED = 501
};

/* The last response of a request. Sizes that it did not give are negative. */
typedef struct response {
    CURLcode result;
    long status;
    bool is_elsewhere; /* it came from another host than the endpoint */
    bool cut_short;    /* whet wanted no more of the body */
    bool wrong_range;
    int write_error; /* an errno */

    char commit[SHA1_LENGTH + 2];
    char etag[128];
    char linked_etag[128];
    char error_code[64];
    char error_message[256];
    int64_t length;
    int64_t linked_size;
    int64_t range_start;
    int64_t retry_after; /* seconds, or 0 */
} response;

/* Whether a later request is sure to bring the same bytes, or else to be found out. */
static inline bool is_pinned(const repository *repo, const transfer *work)
{
    return repo->by_commit || work->metadata.hash[0];
}

void request_file(repository *repo, transfer *work, response *reply);

#endif
