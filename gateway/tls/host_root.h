/*
 * The host's root certificate, which guests' images trust. Its key stays in the state folder, and
 * only root reads it: for `tapwitness ca`, and to sign a run's intermediate.
 */
#pragma once

#include "evidence/spool.h"
#include "firewall/policy/gateway_settings.h"

/* With more inspected names than this, an intermediate is not constrained: it would be too long. */
#define CONSTRAINED_NAMES_MAX 200

/* Both make the root on first use, and return PEM that the caller frees, or NULL. */

/* The root's certificate. Once it exists, this takes no privilege. */
char *host_root_certificate(const struct spool *spool, struct err *e);

/* A new intermediate and its key, for the names that the settings inspect. */
char *host_root_issue(const struct spool *spool, const char *guest,
		      const struct gateway_settings *settings, struct err *e);
