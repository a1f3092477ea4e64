/*
 * flood TAP-FD FRAME-SIZE COUNT < FRAMES: writes the frames into a tap, round and round, as fast as
 * it can. It prints the nanoseconds that each took, by the clock and of the processor. The kernel
 * filters and copies a frame inside the write.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(int argc, char **argv)
{
	static char frames[16 << 20];

	if (argc != 4)
		return 2;
	const int tap = (int)strtol(argv[1], NULL, 10);
	const size_t size = strtoul(argv[2], NULL, 10);
	const size_t count = strtoul(argv[3], NULL, 10);
	const size_t kinds = size ? fread(frames, size, sizeof(frames) / size, stdin) : 0;

	if (!kinds || !count)
		return 2;
	const double start = now(CLOCK_MONOTONIC);
	const double used = now(CLOCK_PROCESS_CPUTIME_ID);

	for (size_t i = 0; i < count; i++) {
		if (write(tap, frames + i % kinds * size, size) < 0) {
			perror("flood");
			return 1;
		}
	}
	printf("%f %f\n", (now(CLOCK_MONOTONIC) - start) / (double)count,
	       (now(CLOCK_PROCESS_CPUTIME_ID) - used) / (double)count);
	return 0;
}
