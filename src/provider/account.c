/* What we have taken of a session and what we have left, as a warning, as text and as JSON. */
#include "provider/provider.h"

#include <jansson.h>
#include <string.h>

static json_t *printable_string(const char *text) {
    char *safe = bf16r_printable(text);
    json_t *string = json_string(safe);
    bf16r_free(safe);
    return string;
}

OrtStatus *account_leave(Account *account, const OrtNode *node, const char *reason, double work) {
    const char *name, *op;
    Pool pool = {0};
    TRY(ort->Node_GetName(node, &name));
    TRY(ort->Node_GetOperatorType(node, &op));
    OrtStatus *status = *name ? NULL : first_result_of(node, &pool, &name);
    pool_free(&pool);
    TRY(status);

    if (!account->left) account->left = json_array();
    json_array_append_new(account->left,
                          json_pack("{so so so sf}", "node", printable_string(name), "op", printable_string(op),
                                    "reason", printable_string(reason), "multiply_adds", work));
    account->work += work;
    return NULL;
}

void account_merge(Account *account, Account *more) {
    account->taken += more->taken;
    account->parts += more->parts;
    account->work += more->work;
    account->taken_work += more->taken_work;
    account->bf16_work += more->bf16_work;
    if (more->left && !account->left) account->left = json_array();
    if (more->left) json_array_extend(account->left, more->left);
    account_free(more);
}

void account_free(Account *account) {
    json_decref(account->left);
    *account = (Account){0};
}

static const char *field(const json_t *node, const char *key) {
    return json_string_value(json_object_get(node, key));
}

static double work_of(const json_t *node) {
    return json_number_value(json_object_get(node, "multiply_adds"));
}

const char *account_warning(const Account *account, Pool *pool) {
    const json_t *heaviest = json_array_get(account->left, 0), *first = heaviest;
    if (!first) return NULL;
    if (account->parts)
        return pool_printf(pool, "some nodes are left to ONNX Runtime, the first being %s \"%s\": %s",
                           field(first, "op"), field(first, "node"), field(first, "reason"));

    for (size_t i = 0; i < json_array_size(account->left); i++)
        if (work_of(json_array_get(account->left, i)) > work_of(heaviest)) heaviest = json_array_get(account->left, i);
    return pool_printf(pool, "the whole model is left to ONNX Runtime; for %s \"%s\" the reason is that %s",
                       field(heaviest, "op"), field(heaviest, "node"), field(heaviest, "reason"));
}

static double share_of_work(const Account *account, double work) {
    return account->work ? work / account->work : 0;
}

/* The nodes that are left, by reason. */
static json_t *group_by_reason(const Account *account) {
    json_t *groups = json_object();
    for (size_t i = 0; i < json_array_size(account->left); i++) {
        json_t *node = json_array_get(account->left, i);
        const char *reason = field(node, "reason");
        if (!json_object_get(groups, reason)) json_object_set_new(groups, reason, json_array());
        json_array_append(json_object_get(groups, reason), node);
    }
    return groups;
}

const char **account_lines(const Account *account, Pool *pool) {
    json_t *groups = group_by_reason(account), *nodes;
    const char **lines = POOL_ARRAY(pool, const char *, json_object_size(groups) + 3), **next = lines, *reason;
    *next++ = pool_printf(pool, "taken  %zu of %zu nodes, in %zu part%s, with %.1f%% of the multiply-adds",
                          account->taken, account->taken + json_array_size(account->left), account->parts,
                          account->parts == 1 ? "" : "s", 100 * share_of_work(account, account->taken_work));
    *next++ = pool_printf(pool, "bf16   %.1f%% of the multiply-adds, at typical sizes",
                          100 * share_of_work(account, account->bf16_work));

    json_object_foreach(groups, reason, nodes) {
        const json_t *first = json_array_get(nodes, 0);
        const char *more =
            json_array_size(nodes) > 1 ? pool_printf(pool, " and %zu more", json_array_size(nodes) - 1) : "";
        *next++ = pool_printf(pool, "left   %s \"%s\"%s: %s", field(first, "op"), field(first, "node"), more, reason);
    }
    json_decref(groups);
    return lines;
}

OrtStatus *account_save(const Account *account, const char *path) {
    Pool pool = {0};
    json_t *summary = json_array();
    for (const char **line = account_lines(account, &pool); *line; line++)
        json_array_append_new(summary, json_string(*line));
    pool_free(&pool);

    json_t *report = json_object();
    json_object_set_new(report, "version", json_string(bf16r_version()));
    json_object_set_new(report, "summary", summary);
    json_object_set_new(report, "nodes_taken", json_integer((json_int_t)account->taken));
    json_object_set_new(report, "parts", json_integer((json_int_t)account->parts));
    json_object_set_new(report, "share_taken", json_real(share_of_work(account, account->taken_work)));
    json_object_set_new(report, "share_bf16", json_real(share_of_work(account, account->bf16_work)));
    json_object_set_new(report, "left", account->left ? json_incref(account->left) : json_array());
    bool is_written = !json_dump_file(report, path, JSON_INDENT(2));
    json_decref(report);
    return is_written ? NULL : status_printf("bf16rewrite: cannot write %s", path);
}
