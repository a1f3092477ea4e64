/* Numbers, sizes and durations as people write them. Errors have STATUS_USAGE. */
#pragma once

#include "core/err.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define TIB (1024 * GIB)

/* Decimal digits only, from min to max. */
must_check int units_number(const char *text, uint64_t min, uint64_t max, uint64_t *out,
			    struct err *e);

/* "64MiB", "1.5 GB", "4096". KiB and K are 1024 bytes, kB is 1000; letter case is free. */
must_check int units_size(const char *text, uint64_t *bytes, struct err *e);

/* Bytes a second, at least 1 KiB: a size with or without "/s". "off" gives 0. */
must_check int units_rate(const char *text, uint64_t *rate, struct err *e);

/* "240s", "1.5h", "500ms", "30d". A bare number is seconds. At most 100 years. */
must_check int units_duration(const char *text, int64_t *duration, struct err *e);

/* on, yes, true, 1 and their opposites, in any letter case. */
must_check int units_switch(const char *text, bool *on, struct err *e);

struct units_text {
	char text[32];
};

/* For people: "512 B", "1.5 MiB". */
struct units_text units_format_size(uint64_t bytes);

/* In the largest unit that fits whole: "30d", "90s". NEVER is "forever". */
struct units_text units_format_duration(int64_t duration);
