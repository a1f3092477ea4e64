/* Reads the log that a controlled run's gateway leaves in the bundle. */
#pragma once

#include "report/findings/findings.h"

bool gateway_log_exists(const struct dossier *dossier);

/* Does nothing if there is none. */
must_check int gateway_log_read(const struct dossier *dossier, struct findings *findings,
				struct err *e);
