/* The copy of a run that a dashboard may read. The same bundle always gives the same bytes. */
#pragma once

#include "evidence/item.h"
#include "report/report_worker.h"

#define EXPORT_PAGE "report.html"

/*
 * Fills an empty folder, and returns the export's manifest, or NULL. request needs no outputs.
 * The list of hashes is signed with the key in signer's state folder, unless signer is NULL.
 */
json_t *export_fill(const struct spool *spool, int dir, struct report_request request,
		    const struct spool *signer, struct err *e);

/* The same into the state folder, where it appears whole or not at all. */
json_t *export_keep(const struct spool *spool, const struct item *item,
		    const struct report_request *request, struct err *e);
