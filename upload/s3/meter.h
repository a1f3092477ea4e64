/* Counts the bytes of all threads: the bandwidth limit, and the progress bar on a terminal. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

struct meter {
	pthread_mutex_t lock;
	uint64_t rate;   /* 0 for no limit */
	int64_t free_at; /* steady: when the limit lets the next byte go */
	uint64_t total;  /* 0 for no bar */
	int64_t done;
	int64_t began;
	int64_t drawn_at; /* 0 while no bar is on the screen */
};

/* Waits until some of the wanted bytes may go, and returns how many. */
size_t meter_admit(struct meter *meter, size_t wanted);

/* Moves the bar; back, for an attempt that failed. */
void meter_count(struct meter *meter, int64_t bytes);

/* Between these two the bar is off the screen, and other threads wait. */
void meter_pause(struct meter *meter);
void meter_resume(struct meter *meter);
