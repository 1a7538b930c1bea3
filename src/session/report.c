/* Filling a report. */
#include "session/report.h"

#include <stdlib.h>
#include <string.h>

FILE *report_open(Report *report, ReportFormat format) {
    return document_open(&report->documents[format]);
}

void report_remark(Report *report, RemarkKind kind, const char *text) {
    text = text_printable(&report->arena, arena_strdup(&report->arena, text));
    for (int i = 0; i < report->remarks.count; i++)
        if (!strcmp(report->remarks.items[i].text, text)) return;
    PUSH(&report->arena, report->remarks, (Remark){kind, text});
}

void report_remark_all(Report *report, RemarkKind kind, const Strings *texts) {
    for (int i = 0; i < texts->count; i++) report_remark(report, kind, texts->items[i]);
}

void report_close(Report *report) {
    for (int format = 0; format < REPORT_FORMAT_COUNT; format++) document_close(&report->documents[format]);
}

void report_free(Report *report) {
    for (int format = 0; format < REPORT_FORMAT_COUNT; format++) free(document_close(&report->documents[format]));
    arena_free(&report->arena);
}
