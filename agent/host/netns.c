#include "agent/host/netns.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "core/io.h"
#include "core/log.h"

/* Which namespace a process is in is a fact of the whole process, and so is this. */
static int home = -1;
static int entered = -1;

int netns_enter(const char *path, struct err *e)
{
	scoped_fd int target = open(path, O_RDONLY | O_CLOEXEC);

	if (target < 0)
		return err_set(e, errno, "cannot open the network namespace %s (create it first)",
			       path);
	home = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (home < 0 || setns(target, CLONE_NEWNET) < 0)
		return err_set(e, errno,
			       "cannot enter the network namespace %s (that takes CAP_SYS_ADMIN)",
			       path);
	entered = io_take(&target);
	return 0;
}

int netns_return(void)
{
	return home < 0 ? 0 : setns(home, CLONE_NEWNET);
}

static void move_to(int namespace)
{
	if (setns(namespace, CLONE_NEWNET) == 0)
		return;
	log_line("cannot change the network namespace: %s", strerror(errno));
	abort();
}

bool netns_leave(bool wanted)
{
	if (!wanted || entered < 0)
		return false;
	move_to(home);
	return true;
}

void netns_resume(const bool *left)
{
	const int cause = errno;

	if (*left)
		move_to(entered);
	errno = cause;
}
