/*
 * For LD_PRELOAD: moves one process's wall clock by as many seconds as the symbolic link at
 * $STRESS_SKEW names. The machine's clock, and so the kernel's stamps on frames, stay as they are.
 */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t id, struct timespec *now)
{
	const int result = (int)syscall(SYS_clock_gettime, id, now);
	const char *link = getenv("STRESS_SKEW");
	char seconds[32] = "";

	if (result == 0 && id == CLOCK_REALTIME && link &&
	    readlink(link, seconds, sizeof(seconds) - 1) > 0)
		now->tv_sec += strtol(seconds, NULL, 10);
	return result;
}
