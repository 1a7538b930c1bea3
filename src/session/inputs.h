/* What a model expects of its inputs. */
#pragma once

#include "ir/graph.h"

/* "f32[batch,3,224,224]" */
const char *value_describe(const Value *value, Arena *arena);
/* All those that must be given, with their names. */
const char *inputs_describe(const Model *model, Arena *arena);

/* Checks an array against an input, and converts it where that is harmless; then `note` says so, else it is NULL. */
bool input_conform(const Value *input, const Tensor *given, Arena *arena, Tensor *conformed, const char **note,
                   Error *error);
/* Finds the input that "NAME=..." names; a name may itself hold '='. With one input, the name may be left out. */
bool input_parse_assignment(const Model *model, const char *text, Arena *arena, const Value **input, const char **rest,
                            Error *error);
