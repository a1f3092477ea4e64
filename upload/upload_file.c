#include "upload/upload_file.h"

#include "core/clock.h"
#include "core/json.h"
#include "core/text.h"

/* Only what we wrote ourselves is offered for display; an attachment could be anything. */
static const char *type_of(const char *file)
{
	if (text_equal(file, "report.html"))
		return "text/html; charset=utf-8";
	if (text_equal(file, "report.json") || text_equal(file, "manifest.json"))
		return "application/json";
	return "application/octet-stream";
}

const char *upload_file_lock_mode(const struct upload_file *object_file)
{
	const enum object_lock mode = object_file->store->settings->object_lock;

	if (mode == OBJECT_LOCK_OFF)
		return NULL;
	return mode == OBJECT_LOCK_GOVERNANCE ? "GOVERNANCE" : "COMPLIANCE";
}

int64_t upload_file_lock_end(int64_t from, int64_t age)
{
	const int64_t end =
		clock_after(clock_sooner(from, clock_wall()), clock_sooner(age, 36500 * DAY));
	const int64_t soonest = clock_wall() + HOUR;

	return ((end > soonest ? end : soonest) / SECOND + 1) * SECOND;
}

json_t *upload_file_headers(const struct upload_file *object_file)
{
	json_t *headers = json_build("{ss ss}", OBJECT_HASH_HEADER, object_file->sha256,
				     "content-type", type_of(object_file->file));

	if (object_file->metadata)
		json_merge(headers, json_deep_copy(object_file->metadata));
	if (upload_file_lock_mode(object_file))
		json_merge(headers, json_build("{ss ss}", "x-amz-object-lock-mode",
					       upload_file_lock_mode(object_file),
					       "x-amz-object-lock-retain-until-date",
					       clock_format_brief(object_file->retain_until).text));
	return headers;
}

int upload_file_check(const struct upload_file *object_file, const struct digest *hash,
		      struct err *e)
{
	return text_equal(hash->hex, object_file->sha256)
		       ? 0
		       : err_as(e, STATUS_FINDING,
				"it has changed since it was hashed for the seal");
}
