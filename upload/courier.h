/* What every job that carries evidence to or from the store works with. All of it is borrowed. */
#pragma once

#include "evidence/keyring.h"
#include "upload/store.h"

struct courier {
	const struct spool *spool;
	const struct retention *retention;
	const struct keyring *ring;
	struct store *store;
};
