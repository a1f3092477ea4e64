/* How much a search could see: the runs that it covered, and why it could not cover the others. */
#pragma once

#include "core/map.h"
#include "evidence/item.h"

struct coverage {
	uint64_t searched;
	uint64_t incomplete; /* of those, how many have bundles with gaps, or failed */
	struct map missed;   /* by "NAME/RUN-ID", to its reason among the next */
	struct map reasons;  /* to struct miss_reason */
};

struct miss_reason {
	uint64_t count;
	const char *first; /* run */
};

void coverage_init(struct coverage *coverage);

/* For an addendum, its run is missed. A run's first reason stands. */
void coverage_miss(struct coverage *coverage, const struct item *item, const char *reason);
bool coverage_has_missed(const struct coverage *coverage, const struct item *item);

void coverage_free(struct coverage *coverage);
#define scoped_coverage __attribute__((cleanup(coverage_free)))
