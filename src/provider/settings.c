/* The provider's options. They arrive as text, among the session's entries. */
#include "provider/provider.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static OrtStatus *read_switch(const char *name, const char *value, bool *on) {
    *on = !strcmp(value, "1") || !strcasecmp(value, "true");
    if (*on || !strcmp(value, "0") || !strcasecmp(value, "false")) return NULL;
    return status_printf("bf16rewrite: the option %s must be 1 or 0, not \"%s\"", name, value);
}

static OrtStatus *read_threads(const char *value, int *threads) {
    enum { MOST_THREADS = 1024 };
    char *end;
    long number = strtol(value, &end, 10);
    *threads = (int)number;
    if (*value && !*end && number >= 0 && number <= MOST_THREADS) return NULL;
    return status_printf("bf16rewrite: threads must be a whole number from 0 to %d, not \"%s\"", MOST_THREADS, value);
}

static OrtStatus *read_text(const char *value, const char **text, Pool *pool) {
    *text = pool_printf(pool, "%s", value);
    return NULL;
}

static bool is_switch(const char *name) {
    bf16r_option_form form;
    bf16r_option_receiver receiver;
    const char *other, *value, *group;
    for (size_t i = 0; (other = bf16r_option(i, &form, &receiver, &value, &group)); i++)
        if (!strcmp(other, name)) return form == BF16R_SWITCH;
    return false;
}

static OrtStatus *read_policy_option(const char *name, const char *value, bf16r_policy *policy) {
    bool on = true;
    if (!is_switch(name)) return status_from(bf16r_policy_add(policy, name, value));
    TRY(read_switch(name, value, &on));
    return on ? status_from(bf16r_policy_add(policy, name, NULL)) : NULL;
}

static OrtStatus *read_option(const char *key, const char *value, Settings *settings, Pool *pool) {
    char *name = pool_printf(pool, "%s", key);
    for (char *letter = name; *letter; letter++)
        if (*letter == '_') *letter = '-';
    if (!bf16r_option_applies(name, "provider"))
        return status_printf("bf16rewrite: there is no policy option \"%s\", nor one of the provider", name);
    if (!strcmp(name, "threads")) return read_threads(value, &settings->threads);
    if (!strcmp(name, "rewrite")) return read_switch(name, value, &settings->rewrites);
    if (!strcmp(name, "explain")) return read_switch(name, value, &settings->explains);
    if (!strcmp(name, "take-all")) return read_switch(name, value, &settings->takes_all);
    if (!strcmp(name, "original")) return read_text(value, &settings->original, pool);
    if (!strcmp(name, "report")) return read_text(value, &settings->report, pool);

    settings->has_policy = true;
    if (!strcmp(name, "policy")) return status_from(bf16r_policy_add_file(settings->policy, value));
    return read_policy_option(name, value, settings->policy);
}

typedef enum { NEEDS_NODES, NEEDS_THREADS, NO_SPINNING, NO_FALLBACK } Demand;

/* The session's entries that concern us. docs/provider.md goes through the others. */
static const struct {
    const char *key;
    const char *harmless; /* the one value that demands nothing */
    Demand demand;
} demands[] = {
    {"ep.context_enable", "0", NEEDS_NODES},
    {"session.disable_model_compile", "0", NEEDS_NODES},
    {"session.optimized_model_filepath", "", NEEDS_NODES},
    {"session.optimized_model_external_initializers_file_name", "", NEEDS_NODES},
    {"session.save_model_format", "", NEEDS_NODES},
    {"session.intra_op_thread_affinities", "", NEEDS_THREADS},
    {"session.set_denormal_as_zero", "0", NEEDS_THREADS},
    {"session.intra_op.allow_spinning", "1", NO_SPINNING},
    {"session.force_spinning_stop", "0", NO_SPINNING},
    {"session.disable_cpu_ep_fallback", "0", NO_FALLBACK},
};

static void read_session_entry(const char *key, const char *value, Settings *settings) {
    for (size_t i = 0; i < sizeof demands / sizeof *demands; i++) {
        if (strcmp(key, demands[i].key) != 0 || !strcmp(value, demands[i].harmless)) continue;
        Demand demand = demands[i].demand;
        if (demand == NEEDS_NODES || (demand == NEEDS_THREADS && !settings->unmet_entry))
            settings->unmet_entry = demands[i].key;
        settings->forbids_compiling |= demand == NEEDS_NODES;
        settings->forbids_spinning |= demand == NO_SPINNING;
        settings->takes_all |= demand == NO_FALLBACK;
    }
}

OrtStatus *settings_read(const OrtSessionOptions *options, Settings *settings) {
    static const char prefix[] = "ep." PROVIDER_NAME ".";
    *settings = (Settings){.policy = bf16r_policy_new(), .rewrites = true};
    OrtKeyValuePairs *entries;
    TRY(ort->CloneSessionOptions(options, &settings->session));
    TRY(ort->GetSessionOptionsConfigEntries(options, &entries));
    const char *const *keys, *const *values;
    size_t count;
    ort->GetKeyValuePairs(entries, &keys, &values, &count);

    /* As on the command line, the file comes first and options add to it. */
    OrtStatus *status = NULL;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < count && !status; i++) {
            if (strncasecmp(keys[i], prefix, strlen(prefix)) != 0) continue;
            const char *name = keys[i] + strlen(prefix);
            if (pass == (strcmp(name, "policy") ? 1 : 0))
                status = read_option(name, values[i], settings, &settings->pool);
        }
    }
    for (size_t i = 0; i < count; i++) read_session_entry(keys[i], values[i], settings);
    ort->ReleaseKeyValuePairs(entries);
    return status;
}

void settings_free(Settings *settings) {
    bf16r_policy_free(settings->policy);
    ort->ReleaseSessionOptions(settings->session);
    pool_free(&settings->pool);
}

static OrtStatus *make_any_tensor(OrtValue **value) {
    static float number;
    OrtMemoryInfo *memory;
    TRY(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    OrtStatus *status = ort->CreateTensorWithDataAsOrtValue(memory, &number, sizeof number, NULL, 0,
                                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, value);
    ort->ReleaseMemoryInfo(memory);
    return status;
}

/* The graph still shows the model's own tensor, and nothing lists the given ones. But a name cannot be given twice. */
OrtStatus *settings_replace(const Settings *settings, const char *initializer, bool *is_replaced) {
    OrtValue *value;
    OrtSessionOptions *trial;
    TRY(make_any_tensor(&value));
    OrtStatus *status = ort->CloneSessionOptions(settings->session, &trial);
    if (!status) {
        OrtStatus *refusal = ort->AddInitializer(trial, initializer, value);
        *is_replaced = refusal;
        ort->ReleaseStatus(refusal);
        ort->ReleaseSessionOptions(trial);
    }
    ort->ReleaseValue(value);
    return status;
}
