/* Repeats a request while its failure may pass, resumes a download where it broke off, and explains
 * a failure that stays. */
#include "../clock.h"
#include "http.h"

#include <errno.h>
#include <math.h>
#include <string.h>

enum { MAX_ATTEMPTS = 6, MAX_RETRY_AFTER = 60 };

/* In seconds. It doubles with each attempt. */
static const double first_wait = 0.25;

static bool is_success(const response *reply)
{
    return reply->result == CURLE_OK && (reply->status == HTTP_OK || reply->status == HTTP_PARTIAL);
}

static bool may_pass(const repository *repo, const response *reply)
{
    if (reply->status >= 400)
        return reply->status == HTTP_TIMEOUT || reply->status == HTTP_TOO_MANY_REQUESTS ||
               reply->status >= 500;
    switch (reply->result) {
    /* A machine with no network should hear so at once. */
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        return repo->reached;
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return repo->reached || !repo->has_fallback;
    default:
        return false;
    }
}

static int explain_refusal(repository *repo, const response *reply)
{
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return give_up(repo,
                       "the model is gated (HTTP %ld); ask for access on its page, and set "
                       "HF_TOKEN to a token of that account",
                       reply->status);
    if (repo->token[0] || repo->token_is_stored)
        return give_up(repo,
                       "the hub refused it (HTTP %ld); check the name, and that the token in %s "
                       "is valid and may read the model, or set HF_TOKEN to another",
                       reply->status, repo->token_source);
    return give_up(repo,
                   "the hub refused it (HTTP %ld); check the name, or set HF_TOKEN if the model is "
                   "private or gated",
                   reply->status);
}

static int explain(repository *repo, const char *file, const response *reply)
{
    if (reply->write_error) {
        errno = reply->write_error;
        return cannot_write(repo, repo->folder);
    }
    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return give_up(repo, "it has no revision '%s'", repo->revision);
    if (strcmp(reply->error_code, "RepoNotFound") == 0)
        return explain_refusal(repo, reply);
    /* A CDN that lacks a file which the hub lists has lost it. */
    bool is_lost = reply->is_elsewhere && repo->commit[0] && !reply->error_code[0];
    if (reply->status == HTTP_NOT_FOUND && !is_lost)
        return ABSENT;
    if ((reply->status == HTTP_UNAUTHORIZED || reply->status == HTTP_FORBIDDEN) &&
        !reply->is_elsewhere)
        return explain_refusal(repo, reply);
    if (reply->wrong_range)
        return give_up(repo, "%s: the server sent another part than was asked for", file);
    if (reply->result == CURLE_OK || reply->status >= 400)
        return give_up(repo, "%s: HTTP %ld%s%s%s", file, reply->status,
                       reply->is_elsewhere ? " from the host that the hub redirects to" : "",
                       reply->error_message[0] ? ": " : "", reply->error_message);
    if (reply->result == CURLE_OPERATION_TIMEDOUT)
        return give_up(repo,
                       "%s timed out; HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT set the "
                       "seconds to wait",
                       file);
    return give_up(repo, "%s: %s%s", file, curl_easy_strerror(reply->result),
                   repo->reached ? "" : "; check the network, and HF_ENDPOINT if it is set");
}

/* Changes what the server objected to. Each change can be made once only. */
static bool adapt(repository *repo, transfer *work, const response *reply)
{
    /* A redirect's signature may hold for GET alone. */
    bool refuses_head = reply->status == HTTP_METHOD_NOT_ALLOWED ||
                        reply->status == HTTP_NOT_IMPLEMENTED ||
                        (reply->status == HTTP_FORBIDDEN && reply->is_elsewhere);
    if (work->descriptor < 0 && !repo->lacks_head && refuses_head) {
        repo->lacks_head = true;
        return true;
    }
    /* An expired token, long forgotten in its file, should not bar a public model. */
    if (reply->status == HTTP_UNAUTHORIZED && !reply->is_elsewhere && repo->token_is_stored &&
        repo->token[0]) {
        repo->token[0] = '\0';
        return true;
    }
    return false;
}

static void attempt(repository *repo, transfer *work, response *reply)
{
    bool has_strong_etag = work->validator[0] == '"';
    if (!is_pinned(repo, work) && !has_strong_etag)
        work->size = 0;
    do
        request_file(repo, work, reply);
    while (adapt(repo, work, reply));
    if (work->descriptor < 0)
        return;
    /* Without Content-Length, a broken connection looks like the end of the body. */
    if (is_success(reply) && (reply->length < 0 || reply->status == HTTP_PARTIAL) &&
        work->size < work->metadata.size)
        reply->result = CURLE_PARTIAL_FILE;
    /* With every byte here, there is no range left to ask for. */
    if (reply->result == CURLE_PARTIAL_FILE && work->size == work->metadata.size)
        reply->result = CURLE_OK;
}

static int persist(repository *repo, transfer *work)
{
    int64_t furthest = 0;
    for (int failures = 1;; failures++) {
        response reply;
        attempt(repo, work, &reply);
        if (is_success(&reply))
            return EXIT_DONE;
        int status = explain(repo, work->file, &reply);
        bool starts_over = reply.wrong_range || reply.status == HTTP_BAD_RANGE;
        if (starts_over)
            work->size = 0;
        /* A long download on a bad line may break any number of times, as long as it advances. */
        if (work->size > furthest) {
            furthest = work->size;
            failures = 1;
        }
        if (failures == MAX_ATTEMPTS || !(starts_over || may_pass(repo, &reply)))
            return status;
        int64_t asked = reply.status >= 400 ? reply.retry_after : 0;
        if (asked > MAX_RETRY_AFTER)
            return give_up(repo, "the server is busy (HTTP %ld), and says to try again in %lld s",
                           reply.status, (long long)asked);
        double wait = fmax((double)asked, ldexp(first_wait, failures - 1));
        note("trying again in %g s: %s", wait, repo->problem);
        pause_for(wait);
    }
}

int probe_file(repository *repo, const char *file, file_metadata *metadata)
{
    transfer probe = {.file = file, .descriptor = -1};
    int status = persist(repo, &probe);
    *metadata = probe.metadata;
    return status;
}

int receive_file(repository *repo, transfer *download)
{
    int status = persist(repo, download);
    return status == ABSENT
               ? give_up(repo, "the server lists %s, but does not send it", download->file)
               : status;
}
