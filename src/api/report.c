/* The public functions for reports. */
#include "api/handles.h"
#include "base/output.h"

#include <stdlib.h>
#include <string.h>

int bf16r_report_passed(const bf16r_report *report) {
    return !report->report.missed;
}

const char *bf16r_report_text(const bf16r_report *report, const char *format) {
    static const char *const names[REPORT_FORMAT_COUNT] = {
        [REPORT_TEXT] = "text",
        [REPORT_SUMMARY] = "summary",
        [REPORT_JSON] = "json",
        [REPORT_HTML] = "html",
    };
    for (int i = 0; i < REPORT_FORMAT_COUNT; i++)
        if (!strcmp(names[i], format)) return report->report.documents[i].text;
    return NULL;
}

static bool save(const char *text, const char *path, Error *error) {
    Output output;
    if (!output_open(&output, path, error)) return false;
    fputs(text, output.stream);
    return output_commit(&output, error);
}

bf16r_error *bf16r_report_save(const bf16r_report *report, const char *format, const char *path) {
    Error error;
    const char *text = bf16r_report_text(report, format);
    return api_outcome(text ? save(text, path, &error) : FAIL_USAGE(&error, "this report has no form \"%s\"", format),
                       &error);
}

const char *bf16r_report_remark(const bf16r_report *report, size_t index, int *is_warning) {
    if (index >= (size_t)report->report.remarks.count) return NULL;
    const Remark *remark = &report->report.remarks.items[index];
    if (is_warning) *is_warning = remark->kind == REMARK_WARNING;
    return remark->text;
}

void bf16r_report_free(bf16r_report *report) {
    if (report) report_free(&report->report);
    free(report);
}
