#include "agent/supervisor/priority.h"

#include <sched.h>
#include <stdbool.h>
#include <sys/resource.h>

static _Thread_local enum priority current;
/* Without real-time scheduling, as in many containers, the least nice value stands in for it. */
static _Thread_local bool reniced;
static _Thread_local int ordinary_nice;

static bool schedule(int policy, enum priority priority)
{
	const struct sched_param parameters = { .sched_priority = (int)priority };

	return sched_setscheduler(0, policy | SCHED_RESET_ON_FORK, &parameters) == 0;
}

enum priority priority_set(enum priority priority)
{
	const enum priority former = current;

	current = priority;
	if (priority == former)
		return former;
	if (reniced)
		reniced = setpriority(PRIO_PROCESS, 0, ordinary_nice) < 0;
	if (priority == PRIORITY_ORDINARY) {
		schedule(SCHED_OTHER, PRIORITY_ORDINARY);
	} else if (!schedule(SCHED_FIFO, priority) && schedule(SCHED_OTHER, PRIORITY_ORDINARY)) {
		ordinary_nice = getpriority(PRIO_PROCESS, 0);
		reniced = setpriority(PRIO_PROCESS, 0, PRIO_MIN) == 0;
	}
	return former;
}

void priority_restore(const enum priority *former)
{
	priority_set(*former);
}
