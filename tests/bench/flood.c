/*
 * flood TAP-FD FRAME-SIZE COUNT < FRAMES: writes the frames into a tap, round and round, as fast as
 * it can, and prints the nanoseconds that each took. The kernel filters a frame inside the write.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static char frames[16 << 20];
	struct timespec start;
	struct timespec end;

	if (argc != 4)
		return 2;
	const int tap = (int)strtol(argv[1], NULL, 10);
	const size_t size = strtoul(argv[2], NULL, 10);
	const size_t count = strtoul(argv[3], NULL, 10);
	const size_t kinds = size ? fread(frames, size, sizeof(frames) / size, stdin) : 0;

	if (!kinds || !count)
		return 2;
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (size_t i = 0; i < count; i++) {
		if (write(tap, frames + i % kinds * size, size) < 0) {
			perror("flood");
			return 1;
		}
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("%f\n",
	       ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) /
		       (double)count);
	return 0;
}
