#include "agent/host/closed_tap.h"

#include <errno.h>

#include "capture/inline/tap_hook.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/text.h"
#include "firewall/kernel/install.h"
#include "firewall/kernel/snapshot.h"

#define CLOSED_TABLE TABLE_PREFIX "closed_"
#define NOTE_START "closed by tapwitness for "
#define NOTE_UP " (was up, "
#define NOTE_DOWN " (was down, "

int tap_handles_open(struct tap_handles *handles, struct err *e)
{
	*handles = (struct tap_handles){ .nft = nft_open(e) };
	return handles->nft < 0 ? -1 : links_open(&handles->links, NULL, NULL, e);
}

void tap_handles_close(struct tap_handles *handles)
{
	io_close(&handles->nft);
	links_close(&handles->links);
}

struct table_name closed_tap_table_name(const struct spool *spool, const char *guest)
{
	scoped_free char *real = realpath(spool->path, NULL);
	const char *state = real ? real : spool->path;
	struct table_name name;

	TEXT_PUT(name.text, TABLE_PREFIX "%.6s_%s", digest_of(state, strlen(state)).hex, guest);
	return name;
}

static const char *text_after(const char *text, const char *start)
{
	return text_starts(text, start) ? text + strlen(start) : text;
}

static struct table_name closed_table_name(int index)
{
	struct table_name name;

	TEXT_PUT(name.text, CLOSED_TABLE "%d", index);
	return name;
}

bool closed_tap_read_note(const struct link *link, struct closed_note *note)
{
	if (!text_starts(link->alias, NOTE_START))
		return false;
	const char *guest = link->alias + strlen(NOTE_START);
	const size_t len = strcspn(guest, " ");

	TEXT_PUT(note->guest, "%.*s", (int)len, guest);
	note->was_up = text_starts(guest + len, NOTE_UP);
	TEXT_PUT(note->table_hash, "%s",
		 strchr(guest, ',') ? text_after(strchr(guest, ','), ", ") : "");
	return true;
}

/* What the operator had there before. */
static const char *own_alias(const struct link *link)
{
	const char *end = strchr(link->alias, ')');

	return text_starts(link->alias, NOTE_START) && end ? text_after(end + 1, " ") : link->alias;
}

static int write_note(const struct tap_handles *handles, const struct link *link,
		      const struct closed_note *note, struct err *e)
{
	char alias[sizeof(link->alias)];

	TEXT_PUT(alias, NOTE_START "%s%s%s)%s%s", note->guest, note->was_up ? NOTE_UP : NOTE_DOWN,
		 note->table_hash, *own_alias(link) ? " " : "", own_alias(link));
	return links_change(&handles->links, link, false, alias, e);
}

static int hash_table(const struct tap_handles *handles, const struct link *link,
		      struct closed_note *note, struct err *e)
{
	scoped_json json_t *parts =
		snapshot_take(handles->nft, closed_table_name(link->index).text, e);
	scoped_free char *text = parts ? json_line(parts) : NULL;

	if (text)
		TEXT_PUT(note->table_hash, "%s", digest_of(text, strlen(text)).hex);
	return text ? 0 : -1;
}

int closed_tap_check(const struct tap_handles *handles, const struct link *link,
		     struct names *differences, struct err *e)
{
	struct closed_note noted;
	struct closed_note found;

	if (hash_table(handles, link, &found, e) < 0)
		return -1;
	if (!closed_tap_read_note(link, &noted) || !text_equal(noted.table_hash, found.table_hash))
		names_format(differences, "the table that closes %s is missing or changed",
			     link->name);
	if (link->up)
		names_format(differences, "%s was set up again", link->name);
	return 0;
}

static int close_link(const struct tap_handles *handles, const char *guest, const struct link *link,
		      struct err *e)
{
	const struct table_name table = closed_table_name(link->index);
	scoped_ruleset struct ruleset ruleset = { 0 };
	scoped_batch struct batch batch = { 0 };
	struct closed_note note = { .was_up = link->up };

	if (!closed_tap_read_note(link, &note))
		TEXT_PUT(note.guest, "%s", guest);
	compile_closed(&ruleset, &table, link->name, link->index);
	/* Down first, which closes it whatever else fails. */
	if (write_note(handles, link, &note, e) < 0 ||
	    install_plan_fresh(&batch, handles->nft, &ruleset, 0, e) < 0 ||
	    batch_commit(&batch, handles->nft, e) < 0 || hash_table(handles, link, &note, e) < 0)
		return -1;
	if (write_note(handles, link, &note, e) < 0)
		return -1;
	/* A killed run's program keeps its ring in memory, and would go on holding every frame. */
	return tap_hook_clear(link->index, e);
}

int closed_tap_close_all(const struct tap_handles *handles, const char *guest,
			 const struct names *taps, struct names *closed, struct err *e)
{
	for (size_t i = 0; i < taps->count; i++) {
		struct link link;
		const int found = links_query(&handles->links, 0, taps->items[i], &link, e);

		if (found < 0)
			return -1;
		/* A bridge that took the name was never the guest's. */
		if (!found || link_is_shared(&link))
			continue;
		/* A tap that goes while it is being closed needs no closing. */
		if (close_link(handles, guest, &link, e) < 0 &&
		    links_query(&handles->links, link.index, link.name, &link, ERR_IGNORED) != 0)
			return err_wrap(e, "cannot close %s", taps->items[i]);
		if (closed && !text_starts(link.alias, NOTE_START))
			names_add(closed, taps->items[i]);
	}
	return 0;
}

int closed_tap_clear_programs(const struct links *links, const struct names *taps, struct err *e)
{
	for (size_t i = 0; i < taps->count; i++) {
		struct link link;
		const int found = links_query(links, 0, taps->items[i], &link, e);

		if (found < 0 || (found && tap_hook_clear(link.index, e) < 0))
			return -1;
	}
	return 0;
}

int closed_tap_remove_tables(const struct tap_handles *handles, const char *table, struct err *e)
{
	scoped_batch struct batch batch = { 0 };

	if (install_plan_removal(&batch, handles->nft, table, e) < 0)
		return -1;
	return batch_commit(&batch, handles->nft, e) < 0 && e->code != ENOENT ? -1 : 0;
}

int closed_tap_lift(const struct tap_handles *handles, const struct link *link, struct err *e)
{
	struct closed_note note;

	/* Also without a note, which someone may have overwritten. */
	if (link->index &&
	    closed_tap_remove_tables(handles, closed_table_name(link->index).text, e) < 0)
		return -1;
	return closed_tap_read_note(link, &note)
		       ? links_change(&handles->links, link, note.was_up || link->up,
				      own_alias(link), e)
		       : 0;
}

int closed_tap_sweep(const struct tap_handles *handles, bool dry_run, struct names *tables,
		     struct err *e)
{
	scoped_names struct names all = { 0 };

	if (install_list(handles->nft, FAMILY_NETDEV, CLOSED_TABLE, &all, e) < 0)
		return -1;
	for (size_t i = 0; i < all.count; i++) {
		const long index = strtol(all.items[i] + strlen(CLOSED_TABLE), NULL, 10);
		struct link link;
		const int found =
			index > 0 ? links_query(&handles->links, (int)index, all.items[i], &link, e)
				  : 1;

		if (found < 0 ||
		    (!found && !dry_run && closed_tap_remove_tables(handles, all.items[i], e) < 0))
			return -1;
		if (!found && tables)
			names_add(tables, all.items[i]);
	}
	return 0;
}
