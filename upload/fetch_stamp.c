#include "upload/fetch_stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "core/map.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/stamp.h"
#include "upload/ledger_store.h"

#define STRETCH_MAX (64 * MIB)

struct stamp_fetch {
	uint64_t after;
	const struct digest *bundle;
	struct names pieces;
	struct map stamps; /* the names of their heads */
	struct buffer lines;
	struct ledger_head last; /* of those */
};

static int on_object(void *context, const struct ledger_object *object, struct err *e)
{
	struct stamp_fetch *f = context;

	(void)e;
	if (object->head.seq <= f->after)
		return 0;
	if (object->is_stamp)
		map_add_text(&f->stamps, ledger_head_name(&object->head).text, NULL);
	else
		names_add(&f->pieces, object->key);
	return 0;
}

static int on_line(void *context, const char *text, size_t len, struct err *e)
{
	struct stamp_fetch *f = context;
	scoped_ledger_line struct ledger_line line = { 0 };

	if (!ledger_line_parse(text, len, &line) ||
	    (f->last.seq ? line.head.seq <= f->last.seq
			 : !text_equal(line.entry.bundle.hex, f->bundle->hex)))
		return 0;
	if (f->lines.len > STRETCH_MAX)
		return err_set(e, 0, "its next stamp is over %s of the ledger away",
			       units_format_size(STRETCH_MAX).text);
	buffer_add(&f->lines, text, len);
	f->last = line.head;
	return map_find_text(&f->stamps, ledger_head_name(&line.head).text) != NULL;
}

static int save(struct store *store, const struct stamp_fetch *f, const char *id,
		const char *folder, struct err *e)
{
	scoped_free char *key = ledger_store_stamp_key(store->settings, id, &f->last);
	scoped_reply struct reply reply = { 0 };

	if (object_read(store, key, NULL, STAMP_MAX, &reply, e) < 0)
		return -1;
	scoped_fd int dir = io_open_dir(AT_FDCWD, folder);
	scoped_fd int stamps = dir < 0 ? -1 : io_make_dir(dir, LEDGER_STAMPS, 0755);

	if (stamps < 0 || io_replace(dir, LEDGER_FILE, f->lines.data, 0644, true) < 0 ||
	    io_replace_bytes(stamps, basename(key), reply.text.data, reply.text.len, 0644, true) <
		    0)
		return err_set(e, errno, "cannot write in %s", folder);
	return 0;
}

int fetch_stamp(struct store *store, const struct ledger_head *before, const struct digest *bundle,
		const char *folder, struct err *e)
{
	struct stamp_fetch f = { before->seq, bundle };
	int result = ledger_store_each(store, before->id, on_object, &f, e);

	for (size_t i = 0; i < f.pieces.count && f.stamps.count && result == 0; i++)
		result = ledger_store_read(store, f.pieces.items[i], on_line, &f, e);
	if (result > 0)
		result = save(store, &f, before->id, folder, e);
	names_free(&f.pieces);
	map_free(&f.stamps);
	buffer_free(&f.lines);
	return result;
}
