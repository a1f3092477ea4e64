#include "gateway/shared/access_log.h"

#include <sys/stat.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

#define TEXT_MAX 1024

void logbook_switch(struct logbook *book, int fd)
{
	struct stat st;

	if (book->fd >= 0)
		logbook_sum_up_floods(book);
	io_close(&book->fd);
	book->fd = fd;
	book->broken = fstat(fd, &st) < 0;
	book->size = book->broken ? 0 : (uint64_t)st.st_size;
}

bool logbook_has_room(const struct logbook *book)
{
	return !book->broken && book->size < book->cap;
}

void logbook_refuse(struct ruling *ruling)
{
	ruling_set(ruling, RULED_REFUSED, "log_cap",
		   "the log is at log_cap or cannot be written, and nothing passes unlogged");
}

bool logbook_write(struct logbook *book, const char *event, json_t *details,
		   const struct ruling *ruling, bool owed)
{
	static const char *const decisions[] = { "allowed", "audited", "refused", "failed" };
	scoped_json json_t *line =
		json_build("{so ss}", "time", json_time(clock_wall()), "event", event);

	json_merge(line, details);
	json_merge(line, json_build("{ss? ss ss so}", "class", class_name(ruling->class),
				    "decision", decisions[ruling->kind], "reason", ruling->reason,
				    "rule", json_text(ruling->rule)));
	if (owed ? !book->broken : logbook_has_room(book)) {
		scoped_free char *text = json_line(line);

		book->broken = io_write(book->fd, text, strlen(text)) < 0;
		book->size += strlen(text);
		if (!book->broken)
			return true;
	}
	book->tally->unlogged++;
	return false;
}

void logbook_sum_up_floods(struct logbook *book)
{
	static const struct ruling rulings[FLOODS] = {
		{ RULED_REFUSED, CLASS_NONE, "dns_rate", "more questions than dns_rate allows" },
		{ RULED_REFUSED, CLASS_NONE, "connections", "too many connections at once" },
	};

	for (size_t i = 0; i < FLOODS; i++) {
		if (book->floods[i])
			logbook_write(book, "unlogged",
				      json_build("{so}", "count", json_count(book->floods[i])),
				      &rulings[i], false);
		book->floods[i] = 0;
	}
}

json_t *logbook_text(const char *text)
{
	char shown[TEXT_MAX * TEXT_ESCAPE_GROWTH + 1];

	if (!text)
		return json_null();
	text_escape_into(shown, (const uint8_t *)text, strnlen(text, TEXT_MAX), "");
	return json_text(shown);
}
