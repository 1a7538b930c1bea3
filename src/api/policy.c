/* The public functions for policies. */
#include "api/handles.h"
#include "formats/xml.h"

#include <stdlib.h>

bf16r_policy *bf16r_policy_new(void) {
    return api_allocate(sizeof(bf16r_policy));
}

bf16r_error *bf16r_policy_add(bf16r_policy *policy, const char *option, const char *values) {
    Error error;
    OptionId which;
    bool ok = policy_option_find(option, &which) ? policy_add_list(&policy->policy, which, values ? values : "", &error)
                                                 : FAIL_USAGE(&error, "there is no policy option \"%s\"", option);
    return api_outcome(ok, &error);
}

bf16r_error *bf16r_policy_add_file(bf16r_policy *policy, const char *path) {
    Error error;
    return api_outcome(policy_read_file(&policy->policy, path, &error), &error);
}

void bf16r_policy_free(bf16r_policy *policy) {
    if (policy) policy_free(&policy->policy);
    free(policy);
}

bf16r_error *bf16r_policy_save(const bf16r_policy *policy, const char *path) {
    Error error;
    return api_outcome(policy_write_file(&policy->policy, path, &error), &error);
}
