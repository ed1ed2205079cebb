/* Downloads models from the Hugging Face hub, into the cache that its Python library uses:
 *   models--OWNER--NAME/refs/REVISION holds a commit, and snapshots/COMMIT/ holds the files.
 * A model that is whole in the cache is used without a request. */
#include "cli.h"

#include <curl/curl.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { COMMIT_LENGTH = 40, MAX_NAME = 96, ATTEMPTS = 3, STALL_SECONDS = 120, NOT_FOUND = -1 };

typedef struct repository {
    char owner[MAX_NAME + 1];
    char name[MAX_NAME + 1];
    char revision[MAX_NAME + 1];
    char commit[COMMIT_LENGTH + 1];
    char folder[PATH_MAX];
    const char *file; /* the one being fetched */
    CURL *curl;
} repository;

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Formats into PATH_MAX bytes. locate() has made sure that there is room. */
static char *PRINTF(2, 3) make_path(char *path, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(path, PATH_MAX, format, values);
    va_end(values);
    return path;
}

/* These parts go into paths and URLs, so only the hub's own alphabet is let through. */
static const char *read_part(const char *text, char *part)
{
    size_t length =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    if (length == 0 || length > MAX_NAME || text[0] == '.')
        return NULL;
    snprintf(part, MAX_NAME + 1, "%.*s", (int)length, text);
    return text + length;
}

static int locate(repository *repo, const char *name)
{
    const char *at = read_part(name, repo->owner);
    at = at && *at == '/' ? read_part(at + 1, repo->name) : NULL;
    if (at && *at == '@')
        at = read_part(at + 1, repo->revision);
    if (!at || *at)
        return usage_error("'hf:%s' is not of the form hf:OWNER/NAME or hf:OWNER/NAME@REVISION",
                           name);
    static const char *const roots[][2] = {{"HF_HUB_CACHE", ""},
                                           {"HF_HOME", "/hub"},
                                           {"XDG_CACHE_HOME", "/huggingface/hub"},
                                           {"HOME", "/.cache/huggingface/hub"}};
    for (size_t i = 0; i < COUNT(roots); i++) {
        const char *root = setting(roots[i][0]);
        if (root && strlen(root) < PATH_MAX / 2) {
            make_path(repo->folder, "%s%s/models--%s--%s", root, roots[i][1], repo->owner,
                      repo->name);
            return EXIT_DONE;
        }
    }
    return failure("there is nowhere to keep downloads; set HF_HOME");
}

static void take_commit(repository *repo, const char *text)
{
    if (strspn(text, "0123456789abcdef") == COMMIT_LENGTH)
        snprintf(repo->commit, sizeof repo->commit, "%.*s", COMMIT_LENGTH, text);
}

static void recall_commit(repository *repo)
{
    char path[PATH_MAX];
    char line[COMMIT_LENGTH + 2];
    take_commit(repo, repo->revision);
    FILE *stream = fopen(make_path(path, "%s/refs/%s", repo->folder, repo->revision), "r");
    if (!stream)
        return;
    if (fgets(line, sizeof line, stream))
        take_commit(repo, line);
    fclose(stream);
}

static char *snapshot_path(const repository *repo, const char *file, char *path)
{
    return make_path(path, "%s/snapshots/%s/%s", repo->folder, repo->commit, file);
}

static bool is_cached(const repository *repo, const char *file)
{
    char path[PATH_MAX];
    return repo->commit[0] && access(snapshot_path(repo, file, path), R_OK) == 0;
}

static size_t on_header(char *header, size_t size, size_t count, void *user)
{
    static const char key[] = "x-repo-commit:";
    repository *repo = user;
    char line[128];
    snprintf(line, sizeof line, "%.*s", (int)count, header);
    if (!repo->commit[0] && strncasecmp(line, key, strlen(key)) == 0)
        take_commit(repo, line + strlen(key) + strspn(line + strlen(key), " "));
    return size * count;
}

static int on_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                       curl_off_t uploaded)
{
    char detail[48];
    snprintf(detail, sizeof detail, "%.1f of %.1f MB", (double)done / 1e6, (double)total / 1e6);
    show_progress(((const repository *)user)->file, (double)done, (double)total, detail);
    return 0;
}

static int connect_to_hub(repository *repo)
{
    const char *offline = setting("HF_HUB_OFFLINE");
    if (offline && (strchr("1tTyY", offline[0]) || strcasecmp(offline, "on") == 0))
        return failure("hf:%s/%s is not in the cache (%s), and HF_HUB_OFFLINE is set", repo->owner,
                       repo->name, repo->folder);
    CURL *curl = repo->curl = curl_easy_init();
    if (!curl)
        return failure("cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "whet/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 30L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, repo);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, repo);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (setting("CURL_CA_BUNDLE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, setting("CURL_CA_BUNDLE"));
    /* libcurl does not pass the token on when a redirect leads to another host. */
    if (setting("HF_TOKEN")) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, setting("HF_TOKEN"));
    }
    return EXIT_DONE;
}

static CURLcode transfer(repository *repo, const char *url, const char *path, long *http_status)
{
    FILE *stream = fopen(path, "wb");
    if (!stream)
        return CURLE_WRITE_ERROR;
    curl_easy_setopt(repo->curl, CURLOPT_URL, url);
    curl_easy_setopt(repo->curl, CURLOPT_WRITEDATA, stream);
    CURLcode result = curl_easy_perform(repo->curl);
    curl_easy_getinfo(repo->curl, CURLINFO_RESPONSE_CODE, http_status);
    bool synced = fflush(stream) == 0 && fsync(fileno(stream)) == 0;
    clear_progress();
    return fclose(stream) == 0 && synced ? result : CURLE_WRITE_ERROR;
}

static bool is_worth_retrying(CURLcode result, long http_status)
{
    return result == CURLE_PARTIAL_FILE || result == CURLE_RECV_ERROR ||
           result == CURLE_HTTP2_STREAM || result == CURLE_GOT_NOTHING || http_status >= 500;
}

static int download(repository *repo, const char *temporary)
{
    const char *endpoint =
        setting("HF_ENDPOINT") ? setting("HF_ENDPOINT") : "https://huggingface.co";
    char url[PATH_MAX];
    make_path(url, "%s%s%s/%s/resolve/%s/%s", endpoint,
              endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", repo->owner, repo->name,
              repo->revision, repo->file);
    long http_status = 0;
    CURLcode result = transfer(repo, url, temporary, &http_status);
    for (int attempt = 1; attempt < ATTEMPTS && is_worth_retrying(result, http_status); attempt++) {
        sleep(1);
        result = transfer(repo, url, temporary, &http_status);
    }
    if (result == CURLE_OK)
        return EXIT_DONE;
    if (http_status == 404)
        return NOT_FOUND;
    if (http_status == 401 || http_status == 403)
        return failure("the hub refused %s/%s (HTTP %ld): check the name, or set HF_TOKEN if the "
                       "model is private or gated",
                       repo->owner, repo->name, http_status);
    if (result == CURLE_WRITE_ERROR)
        return failure("cannot write in %s; free some space, or set HF_HOME", repo->folder);
    return failure("cannot download %s: %s (HTTP %ld)", url, curl_easy_strerror(result),
                   http_status);
}

static int move_into_snapshot(repository *repo, const char *temporary)
{
    char path[PATH_MAX];
    /* A plain file server as the endpoint names no commit. */
    if (!repo->commit[0])
        memset(repo->commit, '0', COMMIT_LENGTH);
    TRY_EXIT(make_directories(snapshot_path(repo, "", path)));
    return rename(temporary, snapshot_path(repo, repo->file, path)) == 0
               ? EXIT_DONE
               : failure("cannot write %s: %s", path, strerror(errno));
}

static int fetch(repository *repo, const char *file, bool required)
{
    char temporary[PATH_MAX];
    if (is_cached(repo, file))
        return EXIT_DONE;
    repo->file = file;
    int status =
        download(repo, make_path(temporary, "%s/download-%ld.part", repo->folder, (long)getpid()));
    if (status == EXIT_DONE)
        status = move_into_snapshot(repo, temporary);
    unlink(temporary);
    if (status == NOT_FOUND && required)
        return failure("the hub has no %s for %s/%s; check the name, and that the model has "
                       "safetensors weights",
                       file, repo->owner, repo->name);
    return status == NOT_FOUND ? EXIT_DONE : status;
}

static int remember_commit(const repository *repo)
{
    char path[PATH_MAX];
    TRY_EXIT(make_directories(make_path(path, "%s/refs", repo->folder)));
    FILE *stream = fopen(make_path(path, "%s/refs/%s", repo->folder, repo->revision), "w");
    bool written = stream && fputs(repo->commit, stream) >= 0;
    return stream && fclose(stream) == 0 && written
               ? EXIT_DONE
               : failure("cannot write %s: %s", path, strerror(errno));
}

/* transformers keeps its preprocessing in a file of its own, which loading only the model leaves
 * behind. */
static bool lacks_processor(const repository *repo)
{
    char path[PATH_MAX];
    json_t *config = json_load_file(snapshot_path(repo, "config.json", path), 0, NULL);
    bool wanted = json_object_get(config, "model_type") && !json_object_get(config, "whet");
    json_decref(config);
    return wanted && !is_cached(repo, "preprocessor_config.json");
}

static int fetch_all(repository *repo)
{
    recall_commit(repo);
    if (is_cached(repo, "config.json") && is_cached(repo, "model.safetensors") &&
        !lacks_processor(repo))
        return EXIT_DONE;
    TRY_EXIT(connect_to_hub(repo));
    TRY_EXIT(make_directories(repo->folder));
    note("downloading %s/%s", repo->owner, repo->name);
    /* The revision may have moved on, and the first reply says where to. */
    repo->commit[0] = '\0';
    TRY_EXIT(fetch(repo, "config.json", true));
    if (lacks_processor(repo))
        TRY_EXIT(fetch(repo, "preprocessor_config.json", false));
    TRY_EXIT(fetch(repo, "model.safetensors", true));
    return remember_commit(repo);
}

int fetch_from_hub(const char *name, char **directory)
{
    repository repo = {.revision = "main"};
    char path[PATH_MAX];
    TRY_EXIT(locate(&repo, name));
    int status = fetch_all(&repo);
    curl_easy_cleanup(repo.curl);
    TRY_EXIT(status);
    *directory = strdup(make_path(path, "%s/snapshots/%s", repo.folder, repo.commit));
    return *directory ? EXIT_DONE : failure("out of memory");
}

int command_download(job *work)
{
    const char *source = work->given.operands[0];
    char *directory = NULL;
    TRY_EXIT(fetch_from_hub(strncmp(source, "hf:", 3) == 0 ? source + 3 : source, &directory));
    if (work->given.json)
        print_json(json_pack("{so}", "directory", json_path(directory)));
    else
        printf("%s\n", directory);
    free(directory);
    return EXIT_DONE;
}
