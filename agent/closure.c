#include "agent/closure.h"

#include <errno.h>
#include <string.h>

#include "core/digest.h"
#include "core/json.h"
#include "core/text.h"
#include "firewall/install.h"
#include "firewall/snapshot.h"

#define CLOSED_TABLE "tapwitness_closed_"
#define NOTE_START "closed by tapwitness for "
#define NOTE_UP " (was up)"
#define NOTE_DOWN " (was down)"

int closure_open(struct closure *closure, struct err *e)
{
	*closure = (struct closure){ .nft = nft_open(e) };
	return closure->nft < 0 ? -1 : links_open(&closure->links, NULL, NULL, e);
}

void closure_close(struct closure *closure)
{
	io_close(&closure->nft);
	links_close(&closure->links);
}

struct table_name closure_table_name(const struct spool *spool, const char *guest)
{
	scoped_free char *real = realpath(spool->path, NULL);
	const char *state = real ? real : spool->path;
	struct table_name name;

	text_put(name.text, sizeof(name.text), "tapwitness_%.6s_%s",
		 digest_of(state, strlen(state)).hex, guest);
	return name;
}

static struct table_name closed_table_name(int index)
{
	struct table_name name;

	text_put(name.text, sizeof(name.text), CLOSED_TABLE "%d", index);
	return name;
}

bool closure_read_note(const struct link *link, struct closed_note *note)
{
	if (!text_starts(link->alias, NOTE_START))
		return false;
	const char *guest = link->alias + strlen(NOTE_START);
	const size_t len = strcspn(guest, " ");

	text_put(note->guest, sizeof(note->guest), "%.*s", (int)len, guest);
	note->was_up = text_starts(guest + len, NOTE_UP);
	return true;
}

int closure_check(const struct closure *closure, const struct link *link, struct names *differences,
		  struct err *e)
{
	scoped_json json_t *parts =
		snapshot_take(closure->nft, closed_table_name(link->index).text, e);
	scoped_free char *no_table = text_format("the table that closes %s is missing", link->name);
	scoped_free char *up = text_format("%s was set up again", link->name);

	if (!parts)
		return -1;
	if (!json_object_get(parts, "netdev chain from_guest") ||
	    !json_object_get(parts, "netdev chain to_guest"))
		names_add(differences, no_table);
	if (link->up)
		names_add(differences, up);
	return 0;
}

static int close_link(const struct closure *closure, const char *guest, const struct link *link,
		      struct err *e)
{
	const struct table_name table = closed_table_name(link->index);
	scoped_ruleset struct ruleset ruleset = { 0 };
	scoped_batch struct batch batch = { 0 };
	struct closed_note note;
	char alias[sizeof(link->alias)];

	if (closure_read_note(link, &note))
		text_put(alias, sizeof(alias), "%s", link->alias);
	else
		text_put(alias, sizeof(alias), NOTE_START "%s%s%s%s", guest,
			 link->up ? NOTE_UP : NOTE_DOWN, link->alias[0] ? " " : "", link->alias);
	compile_closed(&ruleset, &table, link->name, link->index);
	if (links_change(&closure->links, link, false, alias, e) < 0 ||
	    install_plan_fresh(&batch, closure->nft, &ruleset, 0, e) < 0)
		return -1;
	return batch_commit(&batch, closure->nft, e);
}

int closure_close_taps(const struct closure *closure, const char *guest, const struct names *taps,
		       struct names *closed, struct err *e)
{
	for (size_t i = 0; i < taps->count; i++) {
		struct link link;
		struct err ignored;
		const int found = links_query(&closure->links, 0, taps->items[i], &link, e);

		if (found < 0)
			return -1;
		/* A bridge that took the name was never the guest's. */
		if (!found || link_is_shared(&link))
			continue;
		/* A tap that goes while it is being closed needs no closing. */
		if (close_link(closure, guest, &link, e) < 0 &&
		    links_query(&closure->links, link.index, link.name, &link, &ignored) != 0)
			return err_wrap(e, "cannot close %s", taps->items[i]);
		if (closed)
			names_add(closed, taps->items[i]);
	}
	return 0;
}

int closure_remove_tables(const struct closure *closure, const char *table, struct err *e)
{
	scoped_batch struct batch batch = { 0 };

	if (install_plan_removal(&batch, closure->nft, table, e) < 0)
		return -1;
	return batch_commit(&batch, closure->nft, e) < 0 && e->code != ENOENT ? -1 : 0;
}

int closure_lift(const struct closure *closure, const struct link *link, struct err *e)
{
	const char *end = strchr(link->alias, ')');
	struct closed_note note;

	if (!closure_read_note(link, &note) || !end)
		return 0;
	if (closure_remove_tables(closure, closed_table_name(link->index).text, e) < 0)
		return -1;
	return links_change(&closure->links, link, note.was_up || link->up,
			    end + 1 + (end[1] == ' '), e);
}

int closure_sweep(const struct closure *closure, bool dry_run, struct names *tables, struct err *e)
{
	scoped_names struct names all = { 0 };

	if (install_list(closure->nft, FAMILY_NETDEV, CLOSED_TABLE, &all, e) < 0)
		return -1;
	for (size_t i = 0; i < all.count; i++) {
		const long index = strtol(all.items[i] + strlen(CLOSED_TABLE), NULL, 10);
		struct link link;
		const int found =
			index > 0 ? links_query(&closure->links, (int)index, all.items[i], &link, e)
				  : 1;

		if (found < 0 ||
		    (!found && !dry_run && closure_remove_tables(closure, all.items[i], e) < 0))
			return -1;
		if (!found && tables)
			names_add(tables, all.items[i]);
	}
	return 0;
}
