/* The steps that make a sealed run known to others: its summary, its export, and storing both. */
#pragma once

#include "core/config/config.h"
#include "evidence/item.h"
#include "report/summary/verdict.h"

/*
 * What `report --summary` prints, or NULL. It is the decoder's text, so pass it on and never parse
 * it. verdict may be NULL.
 */
char *publish_summary(const struct config *config, const struct spool *spool,
		      const struct item *run, enum verdict_level *verdict, struct err *e);

/*
 * These two work in a process of their own, which logs its errors, and return its exit status. The
 * first does nothing if the run has an export, and the second if there is no store. With a NULL
 * run, that stores all that waits.
 */
enum status publish_export(const struct config *config, const struct spool *spool,
			   const struct item *run);
enum status publish_store(const struct config *config, const struct spool *spool,
			  const struct item *run);
