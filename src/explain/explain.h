/* A model, and the reasons behind its rewrite, as text. */
#pragma once

#include "passes/amp.h"
#include "session/document.h"

typedef struct {
    const Model *model;
    const Rewrite *rewrite; /* that made it */
    FILE *out;
    Arena *arena; /* for scratch */
    Error *error;
} Explainer;

/* Inputs, outputs, ops, scopes, and what cannot be executed. This alone needs no rewrite. */
bool explain_model(const Explainer *explainer);
/* The totals of the rewrite. */
bool explain_summary(const Explainer *explainer);
/* No line, or one. */
bool explain_deploying(const Explainer *explainer);
/* Every decision and every cast. */
bool explain_as_text(const Explainer *explainer);
bool explain_as_json(const Explainer *explainer);
bool explain_as_dot(const Explainer *explainer);
/* The chain of reasons for one node or tensor. */
bool explain_why(const Explainer *explainer, const char *name);
/* One line of explain_as_text. */
void explain_cast(const Explainer *explainer, const Cast *cast);

void explain_version(FILE *out);
/* `threads` is 0 for the default. */
void explain_machine(FILE *out, int threads);
/* A table in Markdown: docs/ops.md is this. */
void explain_ops(FILE *out);
void explain_policy_options(FILE *out);
