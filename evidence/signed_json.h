/*
 * A JSON object that carries its own signature, in base64, as its last member. What is signed is
 * the object without that member, on one line with its line feed: what `jq -c 'del(.signature)'`
 * prints. Its texts must be printable ASCII for that to hold.
 */
#pragma once

#include <jansson.h>

#include "evidence/key.h"

must_check int signed_json_sign(json_t *object, EVP_PKEY *key, struct err *e);
must_check bool signed_json_is_by(json_t *object, EVP_PKEY *key);
