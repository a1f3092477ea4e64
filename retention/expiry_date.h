/* When a sealed item's local copy goes, and why. cleanup acts on it, and list shows it. */
#pragma once

#include "evidence/item.h"
#include "evidence/receipt.h"

struct expiry_date {
	enum retention_class class;
	int64_t ended; /* NEVER if the manifest does not say */
	bool held;
	bool stored; /* it and its addenda have receipts from the configured store */
	struct receipt receipt;
	bool replaceable;   /* the store keeps it for its whole age, so it may go early */
	bool awaits_notice; /* it would be, but for that */
	int64_t limit;      /* the age at which it goes */
	int64_t goes;       /* NEVER while something keeps it */
	char reason[200];
};

void expiry_date_read(const struct spool *spool, const struct store_settings *store,
		      const struct retention *retention, const struct item *item,
		      const json_t *manifest, struct expiry_date *date);

/* For one whose end was really later: its copy in the store may then go before its time. */
void expiry_date_doubt(const struct retention *retention, int64_t real_end,
		       struct expiry_date *date);
