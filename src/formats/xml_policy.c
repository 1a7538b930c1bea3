/* Policy files: one element for each option, named as its flag is. */
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "formats/xml.h"
#include "formats/xml_document.h"
#include "formats/xml_escape.h"
#include "formats/xml_stream.h"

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

bool policy_read_memory(Policy *policy, const char *path, Bytes bytes, Error *error) {
    Arena arena = {0};
    int before = policy->rules.count;
    const Element *root = xml_parse(path, bytes, "policy", XML_POLICY_VERSION, &arena, error);
    bool ok = root && element_allow(root, "version", NULL, error);
    if (ok)
        for (const Element *element = root->first; ok && element; element = element->next)
            ok = read_rule(policy, element, &arena, error);
    if (!ok) policy->rules.count = before;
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

bool policy_write_file(const Policy *policy, const char *path, Error *error) {
    Output output;
    if (!output_open(&output, path, error)) return false;
    Arena arena = {0};
    xmlTextWriter *writer = xml_begin(output.stream, "policy", XML_POLICY_VERSION);
    for (int i = 0; i < policy->rules.count; i++) {
        const PolicyRule *rule = &policy->rules.items[i];
        xml_open(writer, option_at(rule->option)->name);
        if (rule->reason) xml_attribute(writer, "reason", xml_escape_text(&arena, rule->reason, ""));
        xml_content(writer, xml_escape_text(&arena, rule->value, ","));
        xml_close(writer);
    }
    xml_end(writer);
    arena_free(&arena);
    return output_commit(&output, error);
}
