/*
 * The one reader of settings: for a run's flags and keys, the rest of the configuration, and a
 * policy with its gateway. Each has a table, which ends with a NULL key, and these rules hold in
 * all: a key is in a file once unless it repeats, has a value, lies in its range, and can be off
 * only where its row says what that means. Errors have STATUS_USAGE, and start with the key.
 */
#pragma once

#include <stdint.h>

#include "core/config/ini.h"
#include "core/map.h"

struct setting_value {
	const struct setting *setting;
	const char *text;
	void *target;        /* the struct that the table describes */
	const char *base;    /* where a relative path starts, or NULL for the working folder */
	unsigned int line;   /* or 0 */
	const void *context; /* for a table's own readers */
};

typedef int setting_reader(const struct setting_value *value, struct err *e);

enum setting_flag {
	SETTING_REPEATS = 1,
	SETTING_WORDS = 2, /* repeats, and each word between blanks or commas is read by itself */
	SETTING_MAY_BE_EMPTY = 4,
	SETTING_PER_GUEST = 8, /* has no meaning as a default for all guests */
};

/* For a member of 64 bits. */
enum setting_off {
	OFF_IS_REFUSED,
	OFF_IS_ZERO,
	OFF_OR_NONE_IS_ZERO,
	OFF_IS_UNLIMITED, /* UINT64_MAX */
	OFF_OR_FOREVER_IS_NEVER,
};

struct setting {
	const char *section;
	const char *key;
	setting_reader *read;
	size_t offset; /* of its member in the target */
	uint64_t min;
	uint64_t max; /* 0 for none */
	enum setting_off off;
	unsigned int flags;
	const char *const *choices; /* in the order of the member's enum, and then NULL */
	const char *shape;          /* of the value; this and the next are for --help */
	const char *help;
};

/* The common readers. The member is a char * for the first two, and max is then its size. */
setting_reader setting_text, setting_path;
setting_reader setting_choice, setting_switch;
setting_reader setting_number, setting_size, setting_duration;

static inline void *setting_member(const struct setting_value *value)
{
	return (char *)value->target + value->setting->offset;
}

/* With a NULL key, any setting of that section. NULL if there is none. */
const struct setting *settings_find(const struct setting *table, const char *section,
				    const char *key);

/*
 * Refuses a line of a file whose setting is NULL, or has been given and does not repeat. seen
 * starts zeroed, and is the caller's to free. manual is the page that lists the keys.
 */
must_check int settings_admit(struct map *seen, const struct setting *setting,
			      const struct ini_entry *entry, const char *manual, struct err *e);

must_check int settings_read(const struct setting_value *value, struct err *e);
