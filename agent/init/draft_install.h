/* Puts a draft into the configuration's folder. */
#pragma once

#include "agent/init/draft.h"

/*
 * Writes the policy, and then adds the section to the end of the file at config_path, in that
 * file's encoding. Each is written whole or not at all. It changes nothing if the guest has another
 * section or the policy's file has other content, and it is safe to repeat.
 */
must_check int draft_install(const struct draft *draft, const char *config_path, struct err *e);
