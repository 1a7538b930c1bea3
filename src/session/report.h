/* What a job leaves for its caller. */
#pragma once

#include "session/document.h"

typedef enum { REPORT_TEXT, REPORT_SUMMARY, REPORT_JSON, REPORT_HTML, REPORT_FORMAT_COUNT } ReportFormat;
typedef enum { REMARK_NOTE, REMARK_WARNING } RemarkKind;

typedef struct {
    RemarkKind kind;
    const char *text;
} Remark;

/* A zeroed Report is empty. It must not move before it is closed. */
typedef struct {
    bool missed; /* a limit, or the end of the work */
    Document documents[REPORT_FORMAT_COUNT];
    LIST(Remark) remarks;
    Arena arena;
} Report;

/* Once for each format. */
FILE *report_open(Report *report, ReportFormat format);
/* Adds a remark, unless it is there. */
void report_remark(Report *report, RemarkKind kind, const char *text);
void report_remark_all(Report *report, RemarkKind kind, const Strings *texts);
void report_close(Report *report);
void report_free(Report *report);
