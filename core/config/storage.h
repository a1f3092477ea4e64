/* The settings of [s3] and [retention]. Durations are nanoseconds, and sizes are bytes. */
#pragma once

#include "core/err.h"

/* After this long, the parts of an unfinished upload are removed from the store. */
#define STORAGE_ABANDONED_DAYS 7

enum addressing {
	ADDRESSING_PATH,
	ADDRESSING_VIRTUAL,
};

enum object_lock {
	OBJECT_LOCK_OFF,
	OBJECT_LOCK_GOVERNANCE,
	OBJECT_LOCK_COMPLIANCE,
};

struct store_settings {
	char *endpoint; /* "scheme://host[:port]"; NULL if no store is configured */
	char *bucket;
	char *region;
	char *prefix;
	char *export_prefix;
	char *samples_prefix;
	char *index_prefix;
	char *ledger_prefix;
	char *allow_http;
	char *ca_file;
	char *credentials_file;
	char *profile;
	enum addressing addressing;
	enum object_lock object_lock;
	uint64_t part_size;
	uint64_t multipart_threshold;
	uint64_t bandwidth; /* a second; 0 for no limit */
	uint64_t parallel;
	int64_t timeout;
};

enum retention_class {
	CLASS_RAW,
	CLASS_FAILED,
	CLASS_EXPORT,
	RETENTION_CLASSES,
};

/* An age may be NEVER. */
struct retention {
	int64_t ages[RETENTION_CLASSES];
	int64_t local; /* of a bundle that is stored */
	int64_t samples;
	int64_t samples_remote;
	char *samples_dir;
	uint64_t budget; /* 0 for none */
	bool drop_segments;
	bool awaits_notices; /* [notify] is set, so nothing goes early that a notice still needs */
	bool make_room;      /* stored bundles go early when recording would otherwise stop */
};

void storage_defaults(struct store_settings *store, struct retention *retention);

/* Checks a filled [s3] section as a whole, and brings its endpoint into the form above. */
must_check int storage_check(struct store_settings *store, struct err *e);

/* "ENDPOINT/BUCKET/KEY", by which a record names its store. The caller frees it. */
char *storage_location(const struct store_settings *store, const char *key);

/* Whether a local copy may go before its age, on the strength of the one in the store. */
bool storage_removes_early(const struct retention *retention);

int64_t storage_longest_age(const struct retention *retention);

const char *storage_class_name(enum retention_class class);
