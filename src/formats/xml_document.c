/* This reads through SAX, since libxml2's own tree has line numbers of 16 bits. */
#include "formats/xml_document.h"

#include "base/text.h"

#include <libxml/SAX2.h>
#include <libxml/parser.h>

/* Room for graphs nested to their limit, each in an op and an attribute, and for scopes nested to theirs. */
enum { MAX_DEPTH = 3 * MAX_NESTING + MAX_SCOPE_DEPTH + 8 };

typedef struct {
    xmlParserCtxt *context;
    const char *path;
    Arena *arena;
    Element document, *open;
    int depth;
    bool failed;
    Error *error;
} Parser;

static void note_failure(Parser *parser, int line, const char *cause) {
    if (!parser->failed)
        error_set(parser->error, ERROR_INVALID, "%s:%d: %s", parser->path, line, text_trim(parser->arena, cause));
    parser->failed = true;
}

static void refuse(Parser *parser, const char *cause) {
    note_failure(parser, xmlSAX2GetLineNumber(parser->context), cause);
    xmlStopParser(parser->context);
}

static void on_error(void *parser, const xmlError *error) {
    if (error->level >= XML_ERR_ERROR)
        note_failure(parser, error->line, error->message ? error->message : "not valid XML");
}

static void on_doctype(void *parser, const xmlChar *name, const xmlChar *public_id, const xmlChar *system_id) {
    (void)name, (void)public_id, (void)system_id;
    refuse(parser, "a DOCTYPE is not allowed, since entities are never fetched or expanded; remove it");
}

/* Unless it is allowed to expand entities, libxml2 hands over each ampersand as "&#38;". */
static const char *attribute_value(Arena *arena, const xmlChar *start, const xmlChar *end) {
    char *value = arena_strndup(arena, (const char *)start, (size_t)(end - start)), *to = value;
    for (const char *from = value; *from; from += strncmp(from, "&#38;", 5) ? 1 : 5) *to++ = *from;
    while (to > value && strchr(" \t\r\n", to[-1])) to--;
    *to = 0;
    return value + strspn(value, " \t\r\n");
}

static void on_start(void *context, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri, int namespace_count,
                     const xmlChar **namespaces, int count, int defaulted, const xmlChar **attributes) {
    (void)prefix, (void)uri, (void)namespace_count, (void)namespaces, (void)defaulted;
    Parser *parser = context;
    Element *element = NEW(parser->arena, Element), *parent = parser->open;
    *element = (Element){arena_strdup(parser->arena, (const char *)name), parser->path,
                         xmlSAX2GetLineNumber(parser->context), .parent = parent};

    /* Each attribute is a name, a prefix, a URI, and the two ends of its value. Prefixed ones are other tools'. */
    for (const xmlChar **at = attributes; count--; at += 5)
        if (!at[1])
            PUSH(parser->arena, element->attributes,
                 (Property){arena_strdup(parser->arena, (const char *)at[0]),
                            attribute_value(parser->arena, at[3], at[4])});

    if (parent->last)
        parent->last->next = element;
    else
        parent->first = element;
    parser->open = parent->last = element;
    if (++parser->depth > MAX_DEPTH)
        refuse(parser, arena_printf(parser->arena, "elements nest deeper than the limit of %d", MAX_DEPTH));
}

static void on_end(void *context, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri) {
    (void)name, (void)prefix, (void)uri;
    Parser *parser = context;
    parser->open = parser->open->parent;
    parser->depth--;
}

static void on_text(void *context, const xmlChar *text, int length) {
    Parser *parser = context;
    Element *element = parser->open;
    for (int i = 0; i < length; i++)
        if (element->text.count || text[i] > ' ') PUSH(parser->arena, element->text, (char)text[i]);
}

static int feed(void *context, char *buffer, int size) {
    Bytes *rest = context;
    size_t count = MIN(rest->size, (size_t)size);
    memcpy(buffer, rest->data, count);
    *rest = (Bytes){rest->data + count, rest->size - count};
    return (int)count;
}

static bool check_root(const Element *element, const char *root, int newest, Error *error) {
    const char *text;
    int64_t version = 0;
    if (element_is(element, "net"))
        return FAIL(error, "this is an OpenVINO model; give the ONNX file that it was made from") ||
               element_blame(element, error);
    if (!element_is(element, root))
        return FAIL(error, "the root element must be <%s>", root) || element_blame(element, error);
    if (!element_require(element, "version", &text, error) || !element_int(element, "version", &version, error))
        return false;

    if (version > newest)
        return FAIL_UNSUPPORTED(
                   error, "format version %s is newer than %d, the newest that this release reads; upgrade bf16rewrite",
                   text, newest) ||
               element_blame(element, error);
    return version >= 1 || FAIL(error, "there is no format version %s", text) || element_blame(element, error);
}

const Element *xml_parse(const char *path, Bytes bytes, const char *root, int newest, Arena *arena, Error *error) {
    xmlSAXHandler handler = {.initialized = XML_SAX2_MAGIC,
                             .startElementNs = on_start,
                             .endElementNs = on_end,
                             .characters = on_text,
                             .ignorableWhitespace = on_text,
                             .cdataBlock = on_text,
                             .internalSubset = on_doctype,
                             .serror = (xmlStructuredErrorFunc)on_error};
    Parser *parser = NEW(arena, Parser);
    *parser = (Parser){.path = path, .arena = arena, .open = &parser->document, .error = error};
    xmlInitParser();

    /* Errors of character encoding bypass the parser's handler, and would be printed. */
    xmlStructuredErrorFunc previous = xmlStructuredError;
    void *previous_context = xmlStructuredErrorContext;
    xmlSetStructuredErrorFunc(parser, handler.serror);
    parser->context = xmlCreateIOParserCtxt(&handler, parser, feed, NULL, &bytes, XML_CHAR_ENCODING_NONE);
    if (parser->context) {
        /* Else an attribute ends at 10 MB. What the other limits guard against, entities and depth, is refused above.
         */
        xmlCtxtUseOptions(parser->context, XML_PARSE_NONET | XML_PARSE_HUGE);
        xmlParseDocument(parser->context);
        xmlFreeDoc(parser->context->myDoc);
        xmlFreeParserCtxt(parser->context);
    }
    xmlSetStructuredErrorFunc(previous_context, previous);
    if (!parser->document.first) note_failure(parser, 1, "the document is empty");
    return !parser->failed && check_root(parser->document.first, root, newest, error) ? parser->document.first : NULL;
}

bool element_is(const Element *element, const char *name) {
    return !strcmp(element->name, name);
}

const char *element_get(const Element *element, const char *name) {
    for (int i = 0; i < element->attributes.count; i++)
        if (!strcmp(element->attributes.items[i].key, name)) return element->attributes.items[i].value;
    return NULL;
}

const Element *element_child(const Element *element, const char *name) {
    const Element *child = element->first;
    while (child && !element_is(child, name)) child = child->next;
    return child;
}

char *element_text(const Element *element, Arena *arena) {
    return text_trim(arena, arena_strndup(arena, element->text.items, (size_t)element->text.count));
}

static bool is_word_of(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' ')) return true;
    return false;
}

bool element_allow(const Element *element, const char *attributes, const char *children, Error *error) {
    if (attributes)
        for (int i = 0; i < element->attributes.count; i++)
            if (!is_word_of(attributes, element->attributes.items[i].key))
                return FAIL(error, "unknown attribute \"%s\"; it takes: %s", element->attributes.items[i].key,
                            *attributes ? attributes : "none") ||
                       element_blame(element, error);
    if (children)
        for (const Element *child = element->first; child; child = child->next)
            if (!is_word_of(children, child->name))
                return FAIL(error, "not allowed in <%s>, which holds: %s", element->name,
                            *children ? children : "no elements") ||
                       element_blame(child, error);
    return true;
}

bool element_require(const Element *element, const char *name, const char **value, Error *error) {
    *value = element_get(element, name);
    if (*value) return true;
    error_set(error, ERROR_INVALID, "attribute \"%s\" is missing", name);
    element_blame(element, error);
    return false;
}

bool element_int(const Element *element, const char *name, int64_t *value, Error *error) {
    const char *text = element_get(element, name);
    return !text || text_to_int(text, value) || FAIL(error, "%s=\"%s\" is not a whole number", name, text) ||
           element_blame(element, error);
}

bool element_blame(const Element *element, Error *error) {
    return FAIL_IN(error, "%s:%d: <%s>", element->path, element->line, element->name);
}
