#include "evidence/hold.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define HOLD_FORMAT 1
#define HOLD_MAX (64 * KIB)

static char *note_path(const struct spool *spool, const struct item *item)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	return item_note_path(spool, SPOOL_HOLDS, &run, "json");
}

static int write_note(const struct spool *spool, const struct item *item, const json_t *note,
		      struct err *e)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	return item_write_note(spool, SPOOL_HOLDS, &run, note, e);
}

bool hold_exists(const struct spool *spool, const struct item *item)
{
	scoped_free char *path = note_path(spool, item);

	return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

json_t *hold_read(const struct spool *spool, const struct item *item)
{
	scoped_free char *path = note_path(spool, item);

	return json_read_at(AT_FDCWD, path, HOLD_MAX);
}

int hold_place(const struct spool *spool, const struct item *item, const char *reason,
	       struct err *e)
{
	scoped_json json_t *note =
		json_build("{si ss ss so so ss}", "format", HOLD_FORMAT, "name", item->name, "run",
			   item->run.text, "reason", json_text(reason), "time",
			   json_time(clock_wall()), "store", HOLD_PENDING);

	return write_note(spool, item, note, e);
}

int hold_note_store(const struct spool *spool, const struct item *item, const char *state,
		    struct err *e)
{
	scoped_fd int lock = spool_lock(spool, e);
	scoped_json json_t *note = hold_read(spool, item);

	if (lock < 0)
		return -1;
	if (!json_is_object(note))
		return 0;
	json_put(note, "store", json_text(state));
	return write_note(spool, item, note, e);
}

int hold_release(const struct spool *spool, const struct item *item, struct err *e)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	return item_remove_note(spool, SPOOL_HOLDS, &run, e);
}

int hold_each(const struct spool *spool, item_visitor *visit, void *context, struct err *e)
{
	scoped_names struct names guests = { 0 };

	if (spool_guests(spool, SPOOL_HOLDS, &guests, e) < 0)
		return -1;
	for (size_t g = 0; g < guests.count; g++) {
		scoped_free char *folder =
			text_format("%s/" SPOOL_HOLDS "/%s", spool->path, guests.items[g]);
		scoped_names struct names notes = { 0 };

		if (io_list(AT_FDCWD, folder, &notes) < 0 && errno != ENOENT)
			return err_set(e, errno, "cannot list %s", folder);
		for (size_t n = 0; n < notes.count; n++) {
			scoped_free char *reference =
				text_format("%s/%s", guests.items[g], notes.items[n]);
			struct item item;
			const char *rest = item_parse(reference, AREA_EVIDENCE, &item);

			if (rest && text_equal(rest, ".json") && visit(context, &item, e) < 0)
				return -1;
		}
	}
	return 0;
}
