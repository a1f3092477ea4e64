#include "core/config/settings.h"

#include <strings.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/io.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

static const struct {
	uint64_t value;
	const char *synonym;
} offs[] = {
	[OFF_IS_ZERO] = { 0, "off" },
	[OFF_OR_NONE_IS_ZERO] = { 0, "none" },
	[OFF_IS_UNLIMITED] = { UINT64_MAX, "off" },
	[OFF_OR_FOREVER_IS_NEVER] = { NEVER, "forever" },
};

int setting_text(const struct setting_value *v, struct err *e)
{
	char **text = setting_member(v);

	if (v->setting->max && strlen(v->text) >= v->setting->max)
		return err_set(e, 0, "the value must be shorter than %zu bytes",
			       (size_t)v->setting->max);
	free(*text);
	*text = text_copy(v->text);
	return 0;
}

int setting_path(const struct setting_value *v, struct err *e)
{
	scoped_free char *path = io_absolute(v->base, v->text);

	return setting_text(&(struct setting_value){ v->setting, path, v->target }, e);
}

int setting_choice(const struct setting_value *v, struct err *e)
{
	const char *const *choices = v->setting->choices;
	scoped_buffer struct buffer all = { 0 };

	for (unsigned int i = 0; choices[i]; i++) {
		if (strcasecmp(choices[i], v->text) == 0) {
			*(unsigned int *)setting_member(v) = i;
			return 0;
		}
		if (i > 0)
			buffer_text(&all, choices[i + 1] ? ", " : " or ");
		buffer_text(&all, choices[i]);
	}
	return err_set(e, 0, "'%.60s' is unknown; use %s", v->text, all.data);
}

int setting_switch(const struct setting_value *v, struct err *e)
{
	return units_switch(v->text, setting_member(v), e);
}

int setting_number(const struct setting_value *v, struct err *e)
{
	return units_number(v->text, v->setting->min, v->setting->max, setting_member(v), e);
}

static int check_range(const struct setting_value *v, struct units_text min, struct units_text max,
		       struct err *e)
{
	const struct setting *s = v->setting;
	const uint64_t amount = *(const uint64_t *)setting_member(v);

	if (amount >= s->min && (!s->max || amount <= s->max))
		return 0;
	if (s->min == 1)
		return err_set(e, 0, "0 is ambiguous; for no limit, %s",
			       s->off ? "write off" : "leave it out");
	if (s->max)
		return err_set(e, 0, "%s is out of range; give %s to %s", v->text, min.text,
			       max.text);
	return err_set(e, 0, "%s is too little; give at least %s%s%s", v->text, min.text,
		       s->off ? ", or " : "", s->off ? offs[s->off].synonym : "");
}

int setting_size(const struct setting_value *v, struct err *e)
{
	if (units_size(v->text, setting_member(v), e) < 0)
		return -1;
	return check_range(v, units_format_size(v->setting->min),
			   units_format_size(v->setting->max), e);
}

int setting_duration(const struct setting_value *v, struct err *e)
{
	if (units_duration(v->text, setting_member(v), e) < 0)
		return -1;
	return check_range(v, units_format_duration((int64_t)v->setting->min),
			   units_format_duration((int64_t)v->setting->max), e);
}

const struct setting *settings_find(const struct setting *table, const char *section,
				    const char *key)
{
	for (const struct setting *s = table; s->key; s++) {
		if (text_equal(s->section, section) && (!key || text_equal(s->key, key)))
			return s;
	}
	return NULL;
}

int settings_admit(struct map *seen, const struct setting *setting, const struct ini_entry *entry,
		   const char *manual, struct err *e)
{
	if (!setting)
		return err_set(e, 0, "unknown key '%.60s' in [%s]; check its spelling in %s",
			       entry->key, entry->section, manual);
	if (setting->flags & (SETTING_REPEATS | SETTING_WORDS))
		return 0;
	scoped_free char *name =
		text_format("%s %s %s", setting->key, entry->section, entry->argument);

	seen->value_size = sizeof(entry->line);
	unsigned int *line = map_add_text(seen, name, NULL);

	if (*line)
		return err_set(e, 0, "%s is already set on line %u; keep one", entry->key, *line);
	*line = entry->line;
	return 0;
}

static int read_value(const struct setting_value *v, struct err *e)
{
	const struct setting *s = v->setting;

	if (s->off &&
	    (strcasecmp(v->text, "off") == 0 || strcasecmp(v->text, offs[s->off].synonym) == 0)) {
		*(uint64_t *)setting_member(v) = offs[s->off].value;
		return 0;
	}
	if (!(s->flags & SETTING_WORDS))
		return s->read(v, e);
	scoped_free char *copy = text_copy(v->text);
	struct setting_value word = *v;

	for (char *rest = copy; (word.text = strsep(&rest, " \t,"));) {
		if (*word.text && s->read(&word, e) < 0)
			return -1;
	}
	return 0;
}

int settings_read(const struct setting_value *v, struct err *e)
{
	const struct setting *s = v->setting;

	if (!*v->text && !(s->flags & SETTING_MAY_BE_EMPTY))
		return err_usage(e, "%s has no value; give %s", s->key,
				 s->shape ? s->shape : "one, or remove the line");
	if (read_value(v, e) == 0)
		return 0;
	e->status = STATUS_USAGE;
	return err_wrap(e, "%s", s->key);
}
