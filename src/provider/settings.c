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

static OrtStatus *read_policy_option(const char *name, const char *value, bf16r_policy *policy, Pool *pool) {
    char *options;
    TRY(status_from(bf16r_about("policy", NULL, &options)));
    bool is_switch = strstr(pool_printf(pool, "\n%s", options), pool_printf(pool, "\n%s\n", name));
    bf16r_free(options);

    bool on = true;
    if (is_switch) TRY(read_switch(name, value, &on));
    return on ? status_from(bf16r_policy_add(policy, name, is_switch ? NULL : value)) : NULL;
}

static OrtStatus *read_option(const char *key, const char *value, Settings *settings, Pool *pool) {
    char *name = pool_printf(pool, "%s", key);
    for (char *letter = name; *letter; letter++)
        if (*letter == '_') *letter = '-';
    if (!strcmp(name, "threads")) return read_threads(value, &settings->threads);
    if (!strcmp(name, "rewrite")) return read_switch(name, value, &settings->rewrites);

    settings->has_policy = true;
    if (!strcmp(name, "policy")) return status_from(bf16r_policy_add_file(settings->policy, value));
    return read_policy_option(name, value, settings->policy, pool);
}

OrtStatus *settings_read(const OrtSessionOptions *options, Settings *settings) {
    static const char prefix[] = "ep." PROVIDER_NAME ".";
    *settings = (Settings){.policy = bf16r_policy_new(), .rewrites = true};
    OrtKeyValuePairs *entries;
    TRY(ort->GetSessionOptionsConfigEntries(options, &entries));
    const char *const *keys, *const *values;
    size_t count;
    ort->GetKeyValuePairs(entries, &keys, &values, &count);

    /* As on the command line, the file comes first and options add to it. */
    Pool pool = {0};
    OrtStatus *status = NULL;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < count && !status; i++) {
            if (strncasecmp(keys[i], prefix, strlen(prefix)) != 0) continue;
            const char *name = keys[i] + strlen(prefix);
            if (pass == (strcmp(name, "policy") ? 1 : 0)) status = read_option(name, values[i], settings, &pool);
        }
    }
    pool_free(&pool);
    ort->ReleaseKeyValuePairs(entries);
    return status;
}
