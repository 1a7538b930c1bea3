/* libxml2's writer, on a stream of ours. */
#include "formats/xml_stream.h"

/* Always claims success, or libxml2 would print the failure. The stream remembers it. */
static int drain(void *stream, const char *buffer, int size) {
    fwrite(buffer, 1, (size_t)size, stream);
    return size;
}

xmlTextWriter *xml_begin(FILE *stream, const char *root, int version) {
    xmlTextWriter *writer = xmlNewTextWriter(xmlOutputBufferCreateIO(drain, NULL, stream, NULL));
    xmlTextWriterSetIndent(writer, 1);
    xmlTextWriterSetIndentString(writer, BAD_CAST "  ");
    xmlTextWriterStartDocument(writer, NULL, "UTF-8", NULL);
    xml_open(writer, root);
    xmlTextWriterWriteFormatAttribute(writer, BAD_CAST "version", "%d", version);
    return writer;
}

void xml_open(xmlTextWriter *writer, const char *name) {
    xmlTextWriterStartElement(writer, BAD_CAST name);
}

void xml_attribute(xmlTextWriter *writer, const char *name, const char *value) {
    xmlTextWriterWriteAttribute(writer, BAD_CAST name, BAD_CAST value);
}

void xml_content(xmlTextWriter *writer, const char *text) {
    if (*text) xmlTextWriterWriteString(writer, BAD_CAST text);
}

void xml_close(xmlTextWriter *writer) {
    xmlTextWriterEndElement(writer);
}

void xml_end(xmlTextWriter *writer) {
    xmlTextWriterEndDocument(writer);
    xmlFreeTextWriter(writer);
}
