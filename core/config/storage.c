#include "core/config/storage.h"

#include "core/clock.h"
#include "core/config/origin.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

/* S3 allows 1024 bytes for a key, and the rest of ours is well within the difference. */
#define PREFIX_MAX 700

void storage_defaults(struct store_settings *store, struct retention *retention)
{
	*store = (struct store_settings){ .region = text_copy("us-east-1"),
					  .prefix = text_copy("evidence/"),
					  .export_prefix = text_copy("exports/"),
					  .samples_prefix = text_copy("samples/"),
					  .index_prefix = text_copy("index/"),
					  .ledger_prefix = text_copy("ledger/"),
					  .part_size = 16 * MIB,
					  .multipart_threshold = 80 * MIB,
					  .parallel = 8,
					  .timeout = 24 * SECOND };
	*retention = (struct retention){ .ages = { [CLASS_RAW] = 30 * DAY,
						   [CLASS_FAILED] = 30 * DAY,
						   [CLASS_EXPORT] = 180 * DAY },
					 .make_room = true,
					 .local = NEVER,
					 .samples = 7 * DAY,
					 .samples_remote = DAY };
}

int storage_check(struct store_settings *store, struct err *e)
{
	const char *const prefixes[] = { store->prefix, store->export_prefix, store->samples_prefix,
					 store->index_prefix, store->ledger_prefix };

	if (!store->endpoint || !store->bucket)
		return err_set(e, 0, "[s3] needs both an endpoint and a bucket");
	if (!origin_is_label(store->bucket) || !origin_is_label(store->region))
		return err_set(e, 0,
			       "a bucket or region has only letters, digits, '.', '_' and '-'");
	for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
		if (strlen(prefixes[i]) > PREFIX_MAX || !text_is_utf8(prefixes[i]))
			return err_set(e, 0, "a prefix is UTF-8 text of at most %d bytes",
				       PREFIX_MAX);
	}
	/* The keys of indexes and of the ledger have shapes of their own, under any prefix. */
	if (text_equal(store->prefix, store->export_prefix) ||
	    text_equal(store->prefix, store->samples_prefix) ||
	    text_equal(store->export_prefix, store->samples_prefix))
		return err_set(e, 0, "prefix, export_prefix and samples_prefix must differ");
	if (origin_check(store->endpoint, "endpoint", store->allow_http, e) < 0)
		return -1;
	if (store->addressing == ADDRESSING_VIRTUAL && origin_is_address(store->endpoint))
		return err_set(e, 0, "addressing = virtual needs a host name as the endpoint");
	return 0;
}

char *storage_location(const struct store_settings *store, const char *key)
{
	return text_format("%s/%s/%s", store->endpoint, store->bucket, key);
}

bool storage_removes_early(const struct retention *retention)
{
	return retention->local != NEVER || retention->budget || retention->drop_segments ||
	       retention->make_room;
}

int64_t storage_longest_age(const struct retention *retention)
{
	int64_t longest = 0;

	for (size_t i = 0; i < RETENTION_CLASSES; i++)
		longest = retention->ages[i] > longest ? retention->ages[i] : longest;
	return longest;
}

const char *storage_class_name(enum retention_class class)
{
	static const char *const names[RETENTION_CLASSES] = { "raw", "failed", "export" };

	return names[class];
}
