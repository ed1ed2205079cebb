/* Reads a model's name, and the environment variables that huggingface_hub reads. */
#include "hub.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <pwd.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum { DEFAULT_TIMEOUT = 30, MAX_TIMEOUT = 24 * 60 * 60 };

int give_up(repository *repo, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(repo->problem, sizeof repo->problem, format, values);
    va_end(values);
    return EXIT_FAILED;
}

char *make_path(char *path, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(path, PATH_MAX, format, values);
    va_end(values);
    return path;
}

bool is_hex(const char *text, size_t length)
{
    return strspn(text, "0123456789abcdef") == length && !text[length];
}

/* Counts the parts between slashes. They go into paths, so it is 0 unless all are of the hub's own
 * alphabet. */
static int count_parts(const char *text, const char *end)
{
    for (int count = 1;; count++) {
        size_t length = strspn(text, ALPHANUMERIC "._-+");
        if (length == 0 || length > MAX_NAME || text[0] == '.')
            return 0;
        text += length;
        if (text == end)
            return count;
        if (*text++ != '/')
            return 0;
    }
}

static int read_name(repository *repo, const char *name)
{
    const char *end = strchrnul(name, '@');
    const char *revision = *end ? end + 1 : "main";
    /* With "--" in their names, two repositories could have one folder in the cache. */
    if (count_parts(name, end) != 2 || memmem(name, (size_t)(end - name), "--", 2) ||
        strlen(revision) > MAX_NAME || count_parts(revision, strchr(revision, '\0')) == 0)
        return usage_error("'hf:%s' is not of the form hf:OWNER/NAME or hf:OWNER/NAME@REVISION",
                           name);
    snprintf(repo->id, sizeof repo->id, "%.*s", (int)(end - name), name);
    snprintf(repo->revision, sizeof repo->revision, "%s", revision);
    return EXIT_DONE;
}

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *name)
{
    const char *value = setting(name);
    return value && (strchr("1tTyY", value[0]) || strcasecmp(value, "on") == 0);
}

static double timeout_in(const char *name)
{
    const char *value = setting(name);
    double seconds = value ? strtod(value, NULL) : 0;
    return seconds > 0 ? fmin(seconds, MAX_TIMEOUT) : DEFAULT_TIMEOUT;
}

/* The home that "~" or "~USER" at the start stands for, or NULL. */
static const char *home_named(const char *text, size_t *length)
{
    char user[PATH_MAX];
    *length = strcspn(text, "/");
    if (*length == 1 && setting("HOME"))
        return setting("HOME");
    const struct passwd *entry =
        *length == 1 ? getpwuid(getuid())
                     : getpwnam(make_path(user, "%.*s", (int)*length - 1, text + 1));
    return entry ? entry->pw_dir : NULL;
}

/* The value of "$NAME" or "${NAME}" at the start, or NULL. */
static const char *variable_named(const char *text, size_t *length)
{
    char name[PATH_MAX];
    size_t start = text[1] == '{' ? 2 : 1;
    size_t letters = strspn(text + start, ALPHANUMERIC "_");
    if (start == 2 && text[start + letters] != '}')
        return NULL;
    *length = letters + 2 * start - 1;
    return getenv(make_path(name, "%.*s", (int)letters, text + start));
}

/* A Dockerfile or a service's unit sets variables with no shell to expand them, so Python does.
 * wordexp would also split at spaces and take quotes away. */
static void expand(char *path, const char *text)
{
    size_t used = 0;
    for (const char *at = text; *at && used < PATH_MAX;) {
        size_t length = 1;
        const char *value = *at == '$'                 ? variable_named(at, &length)
                            : *at == '~' && at == text ? home_named(at, &length)
                                                       : NULL;
        used += (size_t)(value ? snprintf(path + used, PATH_MAX - used, "%s", value)
                               : snprintf(path + used, PATH_MAX - used, "%c", *at));
        at += value ? length : 1;
    }
}

/* The path in `given`, or else `name` in Hugging Face's home. False if there is no home at all. */
static bool locate(char *path, const char *given, const char *name)
{
    char text[PATH_MAX];
    if (given)
        make_path(text, "%s", given);
    else if (setting("HF_HOME"))
        make_path(text, "%s/%s", setting("HF_HOME"), name);
    else
        make_path(text, "%s/huggingface/%s",
                  setting("XDG_CACHE_HOME") ? setting("XDG_CACHE_HOME") : "~/.cache", name);
    expand(path, text);
    return strncmp(path, "~/", 2) != 0;
}

static int locate_cache(repository *repo)
{
    char cache[PATH_MAX] = "";
    char folder[PATH_MAX];
    const char *given = setting("HF_HUB_CACHE");
    if (!locate(cache, given ? given : setting("HUGGINGFACE_HUB_CACHE"), "hub") || !cache[0])
        return failure("there is nowhere to keep downloads; set HF_HOME");
    if (strlen(cache) >= PATH_MAX / 2)
        return failure(
            "the path of the hub's cache is too long; set HF_HUB_CACHE to a shorter one");
    int owner = (int)strcspn(repo->id, "/");
    make_path(folder, "models--%.*s--%s", owner, repo->id, repo->id + owner + 1);
    make_path(repo->folder, "%s/%s", cache, folder);
    make_path(repo->locks, "%s/.locks/%s", cache, folder);
    return EXIT_DONE;
}

int read_settings(repository *repo, const char *name)
{
    TRY_EXIT(read_name(repo, name));
    TRY_EXIT(locate_cache(repo));
    const char *endpoint = setting("HF_ENDPOINT");
    size_t length = (size_t)snprintf(repo->endpoint, sizeof repo->endpoint, "%s",
                                     endpoint ? endpoint : "https://huggingface.co");
    if (length >= sizeof repo->endpoint)
        return failure("HF_ENDPOINT is too long");
    while (length > 0 && repo->endpoint[length - 1] == '/')
        repo->endpoint[--length] = '\0';
    const char *offline = setting("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    repo->offline = is_on(offline) ? offline : NULL;
    repo->head_timeout = timeout_in("HF_HUB_ETAG_TIMEOUT");
    repo->stall_timeout = timeout_in("HF_HUB_DOWNLOAD_TIMEOUT");
    return EXIT_DONE;
}

/* False for a text that cannot go into a header, where a line break would start another. */
static bool keep_token(repository *repo, const char *text)
{
    static const char spaces[] = " \t\r\n";
    text += strspn(text, spaces);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (length >= MAX_TOKEN || text[length + strspn(text + length, spaces)])
        return false;
    snprintf(repo->token, sizeof repo->token, "%.*s", (int)length, text);
    return true;
}

/* A public model needs no token, so a bad file is no reason to stop. */
static void read_stored_token(repository *repo)
{
    char text[MAX_TOKEN + 1];
    const char *path = repo->token_source;
    if (!locate(repo->token_source, setting("HF_TOKEN_PATH"), "token"))
        return;
    FILE *stream = fopen(path, "r");
    text[stream ? fread(text, 1, MAX_TOKEN, stream) : 0] = '\0';
    if (stream ? ferror(stream) : errno != ENOENT && errno != ENOTDIR)
        failure("warning: cannot read the token in %s: %s", path, strerror(errno));
    else if (!keep_token(repo, text))
        failure("warning: %s does not hold a token alone, and is not used", path);
    if (stream)
        fclose(stream);
    repo->token_is_stored = repo->token[0];
}

int read_token(repository *repo)
{
    const char *name = setting("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *token = setting(name);
    make_path(repo->token_source, "%s", name);
    if (token && !keep_token(repo, token))
        return give_up(repo, "%s does not hold a token alone", name);
    if (!repo->token[0] && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        read_stored_token(repo);
    return EXIT_DONE;
}
