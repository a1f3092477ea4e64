/* Reading a policy's [gateway] section. */
#pragma once

#include "core/config/settings.h"

/* Fills a struct gateway_settings. The context is a struct list_source. */
extern const struct setting gateway_keys[];
