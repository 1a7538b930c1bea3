/* Writing XML, an element at a time. */
#pragma once

#include <libxml/xmlwriter.h>

/* Starts a document and its root element. Write errors show on the stream. */
xmlTextWriter *xml_begin(FILE *stream, const char *root, int version);
void xml_open(xmlTextWriter *writer, const char *name);
void xml_attribute(xmlTextWriter *writer, const char *name, const char *value);
void xml_content(xmlTextWriter *writer, const char *text);
void xml_close(xmlTextWriter *writer);
void xml_end(xmlTextWriter *writer);
