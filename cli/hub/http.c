/* Makes one request of the hub, and follows its redirects.
 *
 * The hub describes a file in its own response, which for a large file is a redirect to a CDN. The
 * CDN's ETag is no hash of the file, and the CDN must not see the token. So redirects are followed
 * here, one at a time, and not by libcurl. */
#include "http.h"
#include "../clock.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { CONNECT_SECONDS = 30, MAX_REDIRECTS = 10, MAX_UNWANTED_BYTES = 1 << 20 };

typedef struct exchange {
    repository *repo;
    transfer *work;
    response *reply;
    bool has_begun; /* this response's body is going into the file */
    size_t unwanted;
    double last_byte; /* when it came */
} exchange;

/* Copies the value of a header, if the line is that header. */
static bool read_header(const char *line, const char *name, char *value, size_t size)
{
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return false;
    line += length + 1;
    line += strspn(line, " \t");
    length = strlen(line);
    while (length > 0 && strchr(" \t\r\n", line[length - 1]))
        length--;
    snprintf(value, size, "%.*s", (int)length, line);
    return true;
}

/* Reads the number that follows `before` in a header's value. */
static void read_number(const char *line, const char *name, const char *before, int64_t *number)
{
    char value[128];
    const char *at = read_header(line, name, value, sizeof value) ? strstr(value, before) : NULL;
    if (at && strspn(at + strlen(before), "0123456789") > 0)
        *number = strtoll(at + strlen(before), NULL, 10);
}

static void clear_headers(response *reply)
{
    *reply = (response){.length = -1, .linked_size = -1, .range_start = -1};
}

static size_t on_header(char *bytes, size_t size, size_t count, void *user)
{
    response *reply = ((exchange *)user)->reply;
    char line[512];
    snprintf(line, sizeof line, "%.*s", (int)count, bytes);
    /* A proxy's own response may come first. */
    if (strncmp(line, "HTTP/", 5) == 0)
        clear_headers(reply);
    read_header(line, "X-Repo-Commit", reply->commit, sizeof reply->commit);
    read_header(line, "ETag", reply->etag, sizeof reply->etag);
    read_header(line, "X-Linked-Etag", reply->linked_etag, sizeof reply->linked_etag);
    read_header(line, "X-Error-Code", reply->error_code, sizeof reply->error_code);
    read_header(line, "X-Error-Message", reply->error_message, sizeof reply->error_message);
    read_number(line, "X-Linked-Size", "", &reply->linked_size);
    read_number(line, "Content-Length", "", &reply->length);
    read_number(line, "Content-Range", "bytes ", &reply->range_start);
    read_number(line, "RateLimit", "r=0;t=", &reply->retry_after);
    return size * count;
}

/* file:// has no status. */
static long status_of(CURL *curl)
{
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status ? status : HTTP_OK;
}

/* A server is free to ignore Range, and send the whole file. */
static bool begin_body(exchange *state, long status)
{
    transfer *work = state->work;
    state->has_begun = true;
    if (status == HTTP_PARTIAL) {
        state->reply->wrong_range = state->reply->range_start != work->size;
        return !state->reply->wrong_range;
    }
    work->size = 0;
    snprintf(work->validator, sizeof work->validator, "%s", state->reply->etag);
    if (ftruncate(work->descriptor, 0) != 0)
        state->reply->write_error = errno;
    return !state->reply->write_error;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *user)
{
    exchange *state = user;
    transfer *work = state->work;
    response *reply = state->reply;
    long status = status_of(state->repo->curl);
    bool is_file = status == HTTP_OK || status == HTTP_PARTIAL;
    if (!is_file || work->descriptor < 0) {
        state->unwanted += count;
        reply->cut_short = is_file || state->unwanted > MAX_UNWANTED_BYTES;
        return reply->cut_short ? 0 : count;
    }
    if (!state->has_begun && !begin_body(state, status))
        return 0;
    for (size_t done = 0; done < count;) {
        ssize_t written = pwrite(work->descriptor, bytes + done, count - done, work->size);
        if (written < 0) {
            reply->write_error = errno;
            return 0;
        }
        done += (size_t)written;
        work->size += written;
    }
    state->last_byte = monotonic_seconds();
    /* The check of the file then says what is wrong with it. */
    reply->cut_short = work->size > (work->metadata.size < 0 ? work->limit : work->metadata.size);
    return reply->cut_short ? 0 : count;
}

static double timeout_of(const exchange *state)
{
    return state->work->descriptor < 0 ? state->repo->head_timeout : state->repo->stall_timeout;
}

static int on_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                       curl_off_t uploaded)
{
    const exchange *state = user;
    const transfer *work = state->work;
    if (state->has_begun) {
        char detail[64];
        double whole = (double)(work->metadata.size < 0 ? total : work->metadata.size);
        snprintf(detail, sizeof detail, "%.1f of %.1f MB", (double)work->size / 1e6, whole / 1e6);
        show_progress(work->file, (double)work->size, whole, detail);
    }
    return monotonic_seconds() - state->last_byte > timeout_of(state);
}

static bool have_same_part(CURLU *a, CURLU *b, CURLUPart part)
{
    char *first = NULL;
    char *second = NULL;
    bool same = curl_url_get(a, part, &first, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                curl_url_get(b, part, &second, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                strcasecmp(first, second) == 0;
    curl_free(first);
    curl_free(second);
    return same;
}

/* Whether the URL has the endpoint's origin: its scheme, host and port. */
static bool is_on_hub(const repository *repo, const char *url)
{
    CURLU *hub = curl_url();
    CURLU *other = curl_url();
    bool same = hub && other &&
                curl_url_set(hub, CURLUPART_URL, repo->endpoint, CURLU_GUESS_SCHEME) == CURLUE_OK &&
                curl_url_set(other, CURLUPART_URL, url, CURLU_GUESS_SCHEME) == CURLUE_OK &&
                have_same_part(hub, other, CURLUPART_SCHEME) &&
                have_same_part(hub, other, CURLUPART_HOST) &&
                have_same_part(hub, other, CURLUPART_PORT);
    curl_url_cleanup(hub);
    curl_url_cleanup(other);
    return same;
}

static bool add_header(struct curl_slist **headers, const char *start, const char *value)
{
    char line[MAX_TOKEN + 32];
    snprintf(line, sizeof line, "%s%s", start, value);
    struct curl_slist *longer = curl_slist_append(*headers, line);
    *headers = longer ? longer : *headers;
    return longer != NULL;
}

static bool add_headers(struct curl_slist **headers, const exchange *state, const char *url)
{
    const transfer *work = state->work;
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)work->size);
    bool authorised = state->repo->token[0] && is_on_hub(state->repo, url);
    bool may_change = work->size > 0 && !is_pinned(state->repo, work);
    /* Sizes and ranges are those of the file, not of a compressed copy. */
    return add_header(headers, "Accept-Encoding: ", "identity") &&
           (!authorised || add_header(headers, "Authorization: Bearer ", state->repo->token)) &&
           (work->size == 0 || add_header(headers, "Range: bytes=", range)) &&
           (!may_change || add_header(headers, "If-Range: ", work->validator));
}

static CURLcode perform(exchange *state, const char *url)
{
    CURL *curl = state->repo->curl;
    struct curl_slist *headers = NULL;
    const char *certificates = getenv("CURL_CA_BUNDLE");
    curl_easy_reset(curl);
    if (certificates && *certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "whet/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOBODY,
                     (long)(state->work->descriptor < 0 && !state->repo->lacks_head));
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, state);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, state);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, state);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    CURLcode result = add_headers(&headers, state, url) ? curl_easy_setopt(curl, CURLOPT_URL, url)
                                                        : CURLE_OUT_OF_MEMORY;
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    if (result == CURLE_OK)
        result = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    clear_progress();
    return result;
}

static void ask(repository *repo, transfer *work, const char *url, response *reply)
{
    exchange state = {.repo = repo, .work = work, .reply = reply, .last_byte = monotonic_seconds()};
    clear_headers(reply);
    CURLcode result = perform(&state, url);
    curl_off_t wait = 0;
    curl_easy_getinfo(repo->curl, CURLINFO_RETRY_AFTER, &wait);
    curl_easy_getinfo(repo->curl, CURLINFO_RESPONSE_CODE, &reply->status);
    reply->retry_after = wait > reply->retry_after ? wait : reply->retry_after;
    reply->result = result == CURLE_ABORTED_BY_CALLBACK ? CURLE_OPERATION_TIMEDOUT : result;
    if (reply->cut_short || result == CURLE_FILE_COULDNT_READ_FILE)
        reply->result = CURLE_OK;
    if (reply->result == CURLE_OK)
        reply->status =
            result == CURLE_FILE_COULDNT_READ_FILE ? HTTP_NOT_FOUND : status_of(repo->curl);
    repo->reached |= reply->status != 0;
}

static void take_hash(file_metadata *metadata, const char *etag)
{
    char digits[SHA256_LENGTH + 2];
    etag += strspn(etag, "W/\"");
    snprintf(digits, sizeof digits, "%.*s", (int)strcspn(etag, "\""), etag);
    if (!metadata->hash[0] && (is_hex(digits, SHA1_LENGTH) || is_hex(digits, SHA256_LENGTH)))
        memcpy(metadata->hash, digits, sizeof metadata->hash);
}

/* The first response to state a fact decides it. Returns whether there is no more to learn. */
static bool learn(file_metadata *metadata, const response *reply, bool on_hub)
{
    bool names_commit = !metadata->commit[0] && is_hex(reply->commit, SHA1_LENGTH) &&
                        strcmp(reply->commit, ZERO_COMMIT) != 0;
    if (names_commit)
        memcpy(metadata->commit, reply->commit, sizeof metadata->commit);
    take_hash(metadata, reply->linked_etag);
    /* Any other server's ETag may look like a hash, and be of something else. */
    if (reply->status == HTTP_OK && metadata->commit[0] && (on_hub || names_commit))
        take_hash(metadata, reply->etag);
    if (metadata->size < 0)
        metadata->size = reply->linked_size >= 0    ? reply->linked_size
                         : reply->status == HTTP_OK ? reply->length
                                                    : -1;
    return metadata->hash[0];
}

/* Slashes in a file's name stay, and those in a revision do not. */
static char *first_url(const repository *repo, const char *file)
{
    char *revision =
        curl_easy_escape(repo->curl, repo->by_commit ? repo->commit : repo->revision, 0);
    char *name = curl_easy_escape(repo->curl, file, 0);
    char *url = NULL;
    for (char *at = name; at && (at = strstr(at, "%2F"));) {
        *at = '/';
        memmove(at + 1, at + 3, strlen(at + 3) + 1);
    }
    if (!revision || !name ||
        asprintf(&url, "%s/%s/resolve/%s/%s", repo->endpoint, repo->id, revision, name) < 0)
        url = NULL;
    curl_free(revision);
    curl_free(name);
    return url;
}

/* Where a redirect leads, for the caller to free; or NULL, with the reason in the reply. */
static char *next_url(const repository *repo, response *reply, int redirects)
{
    const char *location = NULL;
    curl_easy_getinfo(repo->curl, CURLINFO_REDIRECT_URL, &location);
    if (!location)
        return NULL;
    bool is_web = strncasecmp(location, "https://", 8) == 0 || !strncasecmp(location, "http://", 7);
    char *url = is_web && redirects < MAX_REDIRECTS ? strdup(location) : NULL;
    if (!url)
        reply->result = !is_web                     ? CURLE_UNSUPPORTED_PROTOCOL
                        : redirects < MAX_REDIRECTS ? CURLE_OUT_OF_MEMORY
                                                    : CURLE_TOO_MANY_REDIRECTS;
    return url;
}

void request_file(repository *repo, transfer *work, response *reply)
{
    bool is_probe = work->descriptor < 0;
    char *url = first_url(repo, work->file);
    *reply = (response){.result = CURLE_OUT_OF_MEMORY};
    if (is_probe)
        work->metadata = (file_metadata){.size = -1};
    for (int redirects = 0; url; redirects++) {
        ask(repo, work, url, reply);
        reply->is_elsewhere = redirects > 0 && !is_on_hub(repo, url);
        bool is_known = is_probe && learn(&work->metadata, reply, !reply->is_elsewhere);
        free(url);
        if (reply->result != CURLE_OK || reply->status / 100 != 3)
            return;
        url = is_known ? NULL : next_url(repo, reply, redirects);
        if (is_known)
            reply->status = HTTP_OK;
    }
}
