/* Policy files: one element for each option, named as its flag is. */
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "formats/xml.h"
#include "formats/xml_document.h"
#include "formats/xml_escape.h"
#include "formats/xml_stream.h"

#include "formats/xml_values.h"

#include <float.h>
#include <math.h>

static bool read_peak(Policy *policy, const Element *element, Arena *arena, Error *error) {
    const char *tensor, *size;
    if (!element_allow(element, "tensor size", "", error) || !element_require(element, "tensor", &tensor, error) ||
        !element_require(element, "size", &size, error))
        return false;
    Peak peak = {.tensor = xml_unescape_text(arena, tensor)};
    if (!text_to_double(size, &peak.size) || !isfinite(peak.size) || peak.size < 0)
        return FAIL(error, "the size must be a number of 0 or more, and is \"%s\"", size) ||
               element_blame(element, error);
    policy_add_peak(policy, peak);
    return true;
}

static bool parse_means(const Element *element, Means *means, Arena *arena, Error *error) {
    const char *axis = element_get(element, "axis"), *share = element_get(element, "share");
    if (strcmp(axis, "1") != 0 && strcmp(axis, "-1") != 0) return FAIL(error, "the axis is 1 or -1, not \"%s\"", axis);
    means->axis = *axis == '-' ? -1 : 1;
    if (!text_to_double(share, &means->share) || !(means->share >= 0 && means->share <= 1))
        return FAIL(error, "the share must be a number from 0 to 1, and is \"%s\"", share);

    Strings numbers = {0};
    text_split(arena, element_text(element, arena), XML_SEPARATORS, &numbers);
    float *values = NEW_ARRAY(arena, float, numbers.count);
    for (int i = 0; i < numbers.count; i++) {
        double number;
        if (!text_to_double(numbers.items[i], &number) || !(fabs(number) <= FLT_MAX))
            return FAIL(error, "a mean must be a finite number, and is \"%s\"", numbers.items[i]);
        values[i] = (float)number;
    }
    means->values = values;
    means->count = numbers.count;
    return true;
}

static bool read_means(Policy *policy, const Element *element, Arena *arena, Error *error) {
    const char *tensor, *unused;
    if (!element_allow(element, "tensor axis share", "", error) ||
        !element_require(element, "tensor", &tensor, error) || !element_require(element, "axis", &unused, error) ||
        !element_require(element, "share", &unused, error))
        return false;
    Means means = {.tensor = xml_unescape_text(arena, tensor)};
    if (!parse_means(element, &means, arena, error)) return element_blame(element, error);
    policy_add_means(policy, means);
    return true;
}

static bool read_rule(Policy *policy, const Element *element, Arena *arena, Error *error) {
    PolicyRule rule = {.place = arena_printf(arena, "%s:%d", element->path, element->line)};
    if (!policy_option_find(element->name, &rule.option))
        return FAIL(error, "there is no such option%s", option_hint(element->name, TO_POLICY, arena)) ||
               element_blame(element, error);

    if (!element_allow(element, "reason", "", error)) return false;
    if (element_get(element, "reason")) rule.reason = xml_unescape_text(arena, element_get(element, "reason"));
    Strings values = {0};
    text_split(arena, element_text(element, arena), ",\n", &values);
    if (!values.count && option_at(rule.option)->kind == KIND_SWITCH) PUSH(arena, values, "");

    for (int i = 0; i < values.count; i++) {
        rule.value = xml_unescape_text(arena, values.items[i]);
        if (policy_add(policy, rule, error)) continue;
        error->kind = ERROR_INVALID;
        return element_blame(element, error);
    }
    return true;
}

static bool read_entry(Policy *policy, const Element *element, Arena *arena, Error *error) {
    if (element_is(element, "peak")) return read_peak(policy, element, arena, error);
    if (element_is(element, "means")) return read_means(policy, element, arena, error);
    return read_rule(policy, element, arena, error);
}

bool policy_read_memory(Policy *policy, const char *path, Bytes bytes, Error *error) {
    Arena arena = {0};
    const Policy before = *policy;
    const Element *root = xml_parse(path, bytes, "policy", XML_POLICY_VERSION, &arena, error);
    bool ok = root && element_allow(root, "version", NULL, error);
    if (ok)
        for (const Element *element = root->first; ok && element; element = element->next)
            ok = read_entry(policy, element, &arena, error);
    if (!ok) {
        policy->rules.count = before.rules.count;
        policy->peaks.count = before.peaks.count;
        policy->means.count = before.means.count;
    }
    arena_free(&arena);
    return ok;
}

bool policy_read_file(Policy *policy, const char *path, Error *error) {
    Bytes bytes;
    if (!file_map(path, &bytes, error)) return false;
    bool ok = policy_read_memory(policy, path, bytes, error);
    file_unmap(bytes);
    return ok;
}

/* The oldest that can hold it, so that older releases read what they can follow. */
static int version_for(const Policy *policy) {
    bool is_measured = policy->peaks.count || policy->means.count;
    return is_measured || policy_last(policy, OPTION_TO) || policy_last(policy, OPTION_WEIGHTS_ONLY) ? 2 : 1;
}

static void write_peak(xmlTextWriter *writer, const Peak *peak, Arena *arena) {
    xml_open(writer, "peak");
    xml_attribute(writer, "tensor", xml_escape_text(arena, peak->tensor, ""));
    xml_attribute(writer, "size", text_from_double(peak->size, false).text);
    xml_close(writer);
}

static void write_means(xmlTextWriter *writer, const Means *means) {
    Arena scratch = {0};
    Strings numbers = {0};
    for (int64_t i = 0; i < means->count; i++)
        PUSH(&scratch, numbers, arena_strdup(&scratch, text_from_double(means->values[i], true).text));

    xml_open(writer, "means");
    xml_attribute(writer, "tensor", xml_escape_text(&scratch, means->tensor, ""));
    xml_attribute(writer, "axis", means->axis < 0 ? "-1" : "1");
    xml_attribute(writer, "share", text_from_double(means->share, false).text);
    xml_content(writer, text_join(&scratch, &numbers, " "));
    xml_close(writer);
    arena_free(&scratch);
}

bool policy_write_file(const Policy *policy, const char *path, Error *error) {
    Output output;
    if (!output_open(&output, path, error)) return false;
    Arena arena = {0};
    xmlTextWriter *writer = xml_begin(output.stream, "policy", version_for(policy));
    for (int i = 0; i < policy->rules.count; i++) {
        const PolicyRule *rule = &policy->rules.items[i];
        xml_open(writer, option_at(rule->option)->name);
        if (rule->reason) xml_attribute(writer, "reason", xml_escape_text(&arena, rule->reason, ""));
        xml_content(writer, xml_escape_text(&arena, rule->value, ","));
        xml_close(writer);
    }
    for (int i = 0; i < policy->peaks.count; i++) write_peak(writer, &policy->peaks.items[i], &arena);
    for (int i = 0; i < policy->means.count; i++) write_means(writer, &policy->means.items[i]);
    xml_end(writer);
    arena_free(&arena);
    return output_commit(&output, error);
}
