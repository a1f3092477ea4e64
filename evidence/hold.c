#include "evidence/hold.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/receipt_note.h"

#define HOLD_FORMAT 1
#define HOLD_MAX (64 * KIB)
#define STORE_NOTE "hold"

static char *note_path(const struct spool *spool, const struct item *item)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	return item_note_path(spool, SPOOL_HOLDS, &run, "json");
}

bool hold_is_holder(const char *text)
{
	const size_t len = sizeof(struct holder) - 1;

	return strlen(text) == len && strspn(text, TEXT_HEX_DIGITS) == len;
}

struct holder hold_holder(const json_t *note)
{
	const char *named = json_get_text(note, "holder");
	scoped_free char *origin =
		text_format("%s %s", json_get_text(note, "time"), json_get_text(note, "reason"));
	struct holder holder;

	TEXT_PUT(holder.id, "%s",
		 hold_is_holder(named) ? named : digest_of(origin, strlen(origin)).hex);
	return holder;
}

bool hold_exists(const struct spool *spool, const struct item *item)
{
	scoped_free char *path = note_path(spool, item);

	return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

static bool is_store_state(const char *text)
{
	return text_equal(text, HOLD_PENDING) || text_equal(text, HOLD_LEGAL) ||
	       text_equal(text, HOLD_MARKED);
}

json_t *hold_read(const struct spool *spool, const struct item *item)
{
	const struct item run = item_in(item, AREA_EVIDENCE);
	scoped_free char *path = note_path(spool, item);
	scoped_json json_t *carried = receipt_note_read(spool, &run, STORE_NOTE);
	json_t *note = json_read_at(AT_FDCWD, path, HOLD_MAX);

	if (json_is_object(note) && is_store_state(json_get_text(carried, "store")) &&
	    text_equal(json_get_text(carried, "time"), json_get_text(note, "time")))
		json_put(note, "store", json_text(json_get_text(carried, "store")));
	return note;
}

int hold_place(const struct spool *spool, const struct item *item, const char *reason,
	       struct err *e)
{
	const struct item run = item_in(item, AREA_EVIDENCE);
	scoped_json json_t *earlier = hold_read(spool, item);
	scoped_json json_t *note =
		json_build("{si ss ss so so ss}", "format", HOLD_FORMAT, "name", item->name, "run",
			   item->run.text, "reason", json_text(reason), "time",
			   json_time(clock_wall()), "store", HOLD_PENDING);

	json_put(note, "holder", json_text(hold_holder(earlier ? earlier : note).id));
	return item_write_note(spool, SPOOL_HOLDS, &run, note, e);
}

int hold_note_store(const struct spool *spool, const struct item *item, const char *state,
		    struct err *e)
{
	const struct item run = item_in(item, AREA_EVIDENCE);
	scoped_json json_t *note = hold_read(spool, item);
	scoped_json json_t *carried =
		json_build("{ss ss}", "time", json_get_text(note, "time"), "store", state);

	return json_is_object(note) ? receipt_note_write(spool, &run, STORE_NOTE, carried, e) : 0;
}

int hold_release(const struct spool *spool, const struct item *item, struct err *e)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	if (item_remove_note(spool, SPOOL_HOLDS, &run, e) < 0)
		return -1;
	receipt_note_discard(spool, &run, STORE_NOTE);
	return 0;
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
