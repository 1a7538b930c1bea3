/* Documents are streams onto memory. */
#include "session/document.h"

#include <stdarg.h>
#include <stdlib.h>

FILE *document_open(Document *document) {
    document->stream = open_memstream(&document->text, &document->size);
    if (!document->stream) abort();
    return document->stream;
}

char *document_close(Document *document) {
    if (document->stream && fclose(document->stream)) abort();
    document->stream = NULL;
    return document->text;
}

void document_line(FILE *stream, const char *format, ...) {
    char *line;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&line, format, arguments) < 0) abort();
    va_end(arguments);

    Arena arena = {0};
    fprintf(stream, "%s\n", text_printable(&arena, line));
    arena_free(&arena);
    free(line);
}

void document_json(FILE *stream, json_t *json) {
    json_dumpf(json, stream, JSON_INDENT(1) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putc('\n', stream);
    json_decref(json);
}
