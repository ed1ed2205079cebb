/* Pascal VOC's XML, through expat. Elements are known by their whole path, as an object's parts and
 * attributes have names and boxes of their own. */
#include "data/layouts/boxes/voc_file.h"

#include "data/layouts/classes.h"

#include <expat.h>

enum { MAX_FILE_SIZE = 16 << 20, MAX_DEPTH = 32 };

/* The corners are in a box's order. */
enum {
    XMIN,
    YMIN,
    XMAX,
    YMAX,
    NAME,
    DIFFICULT,
    BNDBOX,
    OBJECT,
    WIDTH,
    HEIGHT,
    SIZE,
    FILENAME,
    ROOT,
    DOCUMENT,
    OTHER
};

static const struct {
    const char *name;
    int parent;
} elements[DOCUMENT] = {[XMIN] = {"xmin", BNDBOX},        [YMIN] = {"ymin", BNDBOX},
                        [XMAX] = {"xmax", BNDBOX},        [YMAX] = {"ymax", BNDBOX},
                        [NAME] = {"name", OBJECT},        [DIFFICULT] = {"difficult", OBJECT},
                        [BNDBOX] = {"bndbox", OBJECT},    [OBJECT] = {"object", ROOT},
                        [WIDTH] = {"width", SIZE},        [HEIGHT] = {"height", SIZE},
                        [SIZE] = {"size", ROOT},          [FILENAME] = {"filename", ROOT},
                        [ROOT] = {"annotation", DOCUMENT}};

typedef struct reader {
    wh_voc_file *file;
    wh_collection *all;
    XML_Parser parser;
    whet_status status;
    size_t line; /* of the fault, or else of the object */
    int depth;
    int open[MAX_DEPTH + 1];
    size_t length;
    char text[PATH_MAX];
    wh_object object;
    unsigned seen; /* a bit for each of the object's elements */
} reader;

static void stop(reader *job, whet_status status)
{
    if (job->status != WHET_OK || status == WHET_OK)
        return;
    job->status = status;
    job->line = XML_GetCurrentLineNumber(job->parser);
    XML_StopParser(job->parser, XML_FALSE);
}

static void on_start(void *user, const char *name, const char **attributes)
{
    reader *job = user;
    if (job->depth == MAX_DEPTH)
        stop(job, WH_FAIL(WHET_BAD_FILE, "the XML is over %d elements deep", MAX_DEPTH));
    if (job->status != WHET_OK)
        return;
    int element = OTHER;
    for (int i = 0; i < DOCUMENT; i++)
        if (elements[i].parent == job->open[job->depth] && strcmp(elements[i].name, name) == 0)
            element = i;
    job->file->is_other |= job->depth == 0 && element != ROOT;
    job->open[++job->depth] = element;
    job->length = 0;
    if (element == OBJECT) {
        job->object = (wh_object){.kind = WHET_BOX_ORDINARY};
        job->seen = 0;
        job->line = XML_GetCurrentLineNumber(job->parser);
    }
}

static void on_text(void *user, const char *text, int length)
{
    reader *job = user;
    size_t count = WH_MIN((size_t)length, sizeof job->text - 1 - job->length);
    memcpy(job->text + job->length, text, count);
    job->length += count;
}

static whet_status end_object(reader *job)
{
    for (int i = NAME; i >= XMIN; i--)
        if (!(job->seen & 1U << i))
            return WH_FAIL(WHET_BAD_FILE, "an object has no <%s>",
                           elements[i == NAME || job->seen & 1U << BNDBOX ? i : BNDBOX].name);
    return wh_collect_box(job->all, job->all->images.count - 1, job->line, &job->object);
}

static whet_status end_element(reader *job, int element, const char *text)
{
    wh_reading *reading = job->all->reading;
    double number;
    const char *end = wh_read_number(&number, text);
    bool is_number = end && !*end && isfinite((float)number);
    if (element <= YMAX && !is_number)
        return WH_FAIL(WHET_BAD_FILE, "<%s> holds '%.40s', which is not a number",
                       elements[element].name, text);
    if (element <= YMAX)
        job->object.box[element] = (float)number;
    if (element == DIFFICULT && wh_is_one_of(text, strlen(text), "1 true"))
        job->object.kind = WHET_BOX_DIFFICULT;
    if ((element == WIDTH || element == HEIGHT) && is_number)
        wh_last_image(job->all)->stated[element == HEIGHT] = number;
    if (element == FILENAME)
        snprintf(job->file->image_name, sizeof job->file->image_name, "%s", text);
    job->seen |= (unsigned)(*text || element == BNDBOX) << element;
    if (element == NAME && *text)
        return wh_class_named(&job->object.label, reading->dataset, reading->known, text);
    return element == OBJECT ? end_object(job) : WHET_OK;
}

static void on_end(void *user, const char *name)
{
    static const char spaces[] = " \t\r\n";
    reader *job = user;
    if (job->status != WHET_OK)
        return;
    while (job->length > 0 && strchr(spaces, job->text[job->length - 1]))
        job->length--;
    job->text[job->length] = '\0';
    stop(job, end_element(job, job->open[job->depth--], job->text + strspn(job->text, spaces)));
}

static void on_entity(void *user, const char *name, int is_parameter, const char *value, int length,
                      const char *base, const char *system, const char *public,
                      const char *notation)
{
    stop(user, WH_FAIL(WHET_BAD_FILE, "the XML declares an entity, which whet does not allow"));
}

static whet_status parse(reader *job, const char *path, const char *text, size_t size)
{
    XML_SetUserData(job->parser, job);
    XML_SetElementHandler(job->parser, on_start, on_end);
    XML_SetCharacterDataHandler(job->parser, on_text);
    XML_SetEntityDeclHandler(job->parser, on_entity);
    if (XML_Parse(job->parser, text, (int)size, XML_TRUE) == XML_STATUS_OK || job->file->is_other)
        return WHET_OK;
    enum XML_Error error = XML_GetErrorCode(job->parser);
    stop(job, job->status != WHET_OK
                  ? job->status
                  : WH_FAIL(error == XML_ERROR_NO_MEMORY ? WHET_OUT_OF_MEMORY : WHET_BAD_FILE,
                            "the XML is not valid: %s", XML_ErrorString(error)));
    return WH_FAIL(job->status, "%s, line %zu: %s", path, job->line, whet_last_error());
}

whet_status wh_read_voc_file(wh_voc_file *file, wh_collection *all)
{
    const char *path = wh_last_image(all)->file;
    reader job = {.file = file, .all = all, .open = {DOCUMENT}};
    char *text;
    size_t size;
    const char *encoding = all->reading->options->encoding;
    WH_TRY(encoding ? wh_read_text(&text, path, encoding)
                    : wh_file_read(path, MAX_FILE_SIZE, &text, &size));
    job.parser = XML_ParserCreate(encoding ? "UTF-8" : NULL);
    whet_status status =
        job.parser ? parse(&job, path, text, encoding ? WH_MIN(strlen(text), MAX_FILE_SIZE) : size)
                   : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    XML_ParserFree(job.parser);
    free(text);
    return status;
}
