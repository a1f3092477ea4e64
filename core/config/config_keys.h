/* The sections of tapwitness.conf whose keys each fill one member of struct config. */
#pragma once

#include "core/config/config.h"
#include "core/config/ini.h"

#define CONFIG_KEYS_MAX 64

bool config_keys_have_section(const char *section);

/* Returns 1, or 0 for an unknown key, or -1. lines remembers where each key was set. */
must_check int config_keys_set(struct config *config, const struct ini_entry *entry,
			       unsigned int lines[CONFIG_KEYS_MAX], struct err *e);

void config_keys_free(struct config *config);
