/* The XML form of models and of policies; docs/formats.md describes both. */
#pragma once

#include "formats/model_file.h"
#include "formats/side_file.h"
#include "ir/policy.h"

enum { XML_MODEL_VERSION = 1, XML_POLICY_VERSION = 2 };

bool xml_read_model(Model *model, Bytes bytes, AttributeTyper *typer, Error *error);
/* Write errors show on the stream. */
void xml_write_model(const Model *model, const SideFile *side, AttributeTyper *typer, FILE *stream);

/* Adds the file's rules to those that the policy has. */
bool policy_read_file(Policy *policy, const char *path, Error *error);
bool policy_read_memory(Policy *policy, const char *path, Bytes bytes, Error *error);
bool policy_write_file(const Policy *policy, const char *path, Error *error);
