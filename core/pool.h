/* A fixed number of threads that share loops, which may nest. */
#pragma once

#include "core/err.h"

struct pool;

typedef int pool_step(void *context, size_t index, struct err *e);

/* threads counts the caller's own. If fewer can be started, the work only takes longer. */
struct pool *pool_open(size_t threads);
void pool_close(struct pool *pool);

/*
 * Runs the steps from 0 to count - 1, begun in that order, and returns when all are done. After
 * an error no further step is begun, and e is the first. Idle threads join the outermost loop, so
 * an inner one that is stuck cannot take them all.
 */
must_check int pool_for(struct pool *pool, size_t count, pool_step *step, void *context,
			struct err *e);
