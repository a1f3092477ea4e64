#include "gateway/shared/access_log.h"

#include <sys/stat.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

#define TEXT_MAX 1024

void access_log_switch(struct access_log *log, int fd)
{
	struct stat st;

	if (log->fd >= 0)
		access_log_sum_up_floods(log);
	io_close(&log->fd);
	log->fd = fd;
	log->broken = fstat(fd, &st) < 0;
	log->size = log->broken ? 0 : (uint64_t)st.st_size;
}

bool access_log_has_room(const struct access_log *log)
{
	return !log->broken && log->size < log->cap && log->usage->logged < log->usage->log_limit;
}

void access_log_refuse(struct access_decision *decision)
{
	access_set(decision, ACCESS_REFUSED, "log_cap",
		   "the log is at log_cap or has no room on the disk, and nothing passes unlogged");
}

static bool append(struct access_log *log, int fd, const char *text)
{
	log->broken = io_write(fd, text, strlen(text)) < 0;
	log->size += strlen(text);
	log->usage->logged += strlen(text);
	return !log->broken;
}

void access_log_key(struct access_log *log, const char *line)
{
	scoped_free char *text = text_format("%s\n", line);

	if (log->broken || !append(log, log->keys, text))
		log->usage->unlogged++;
}

bool access_log_write(struct access_log *log, const char *event, json_t *details,
		      const struct access_decision *decision, bool owed)
{
	static const char *const decisions[] = { "allowed", "audited", "refused", "failed" };
	scoped_json json_t *line =
		json_build("{so ss}", "time", json_time(clock_wall()), "event", event);

	json_merge(line, details);
	json_merge(line, json_build("{ss? ss ss so}", "class", class_name(decision->class),
				    "decision", decisions[decision->kind], "reason",
				    decision->reason, "rule", json_text(decision->rule)));
	if (log->simulated)
		json_put(line, "simulated", json_true());
	if (owed ? !log->broken : access_log_has_room(log)) {
		scoped_free char *text = json_line(line);

		if (append(log, log->fd, text))
			return true;
	}
	log->usage->unlogged++;
	return false;
}

void access_log_sum_up_floods(struct access_log *log)
{
	static const struct access_decision decisions[FLOODS] = {
		{ ACCESS_REFUSED, CLASS_NONE, "dns_rate", "more questions than dns_rate allows" },
		{ ACCESS_REFUSED, CLASS_NONE, "connections", "too many connections at once" },
	};

	for (size_t i = 0; i < FLOODS; i++) {
		if (log->floods[i])
			access_log_write(log, "unlogged",
					 json_build("{so}", "count", json_count(log->floods[i])),
					 &decisions[i], false);
		log->floods[i] = 0;
	}
}

json_t *access_log_text(const char *text)
{
	char shown[TEXT_MAX * TEXT_ESCAPE_GROWTH + 1];

	if (!text)
		return json_null();
	text_escape_into(shown, (const uint8_t *)text, strnlen(text, TEXT_MAX), "");
	return json_text(shown);
}
