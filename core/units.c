#include "core/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"

struct unit {
	const char *name;
	uint64_t factor;
};

static const struct unit size_units[] = {
	{ "", 1 },
	{ "b", 1 },
	{ "k", KIB },
	{ "kib", KIB },
	{ "kb", 1000 },
	{ "m", MIB },
	{ "mib", MIB },
	{ "mb", 1000000 },
	{ "g", GIB },
	{ "gib", GIB },
	{ "gb", 1000000000 },
	{ "t", TIB },
	{ "tib", TIB },
	{ "tb", 1000000000000 },
	{ NULL, 0 },
};

static const struct unit time_units[] = {
	{ "", SECOND },   { "ms", MILLISECOND }, { "s", SECOND }, { "sec", SECOND },
	{ "m", MINUTE },  { "min", MINUTE },     { "h", HOUR },   { "d", DAY },
	{ "w", 7 * DAY }, { NULL, 0 },
};

/* Reads digits at *text and moves past them. Returns how many, or 0 on overflow. */
static unsigned int take_digits(const char **text, uint64_t *value)
{
	unsigned int count = 0;

	for (*value = 0; isdigit((unsigned char)**text); (*text)++, count++) {
		if (__builtin_mul_overflow(*value, 10, value) ||
		    __builtin_add_overflow(*value, (uint64_t)(**text - '0'), value))
			return 0;
	}
	return count;
}

static bool parse_scaled(const char *text, const struct unit *units, uint64_t max, uint64_t *out)
{
	uint64_t whole;
	uint64_t hundredths = 0;

	if (!take_digits(&text, &whole))
		return false;
	if (*text == '.') {
		text++;
		const unsigned int places = take_digits(&text, &hundredths);

		/* Three places are refused: "1.000" is a thousand to many people. */
		if (places < 1 || places > 2)
			return false;
		hundredths *= places == 1 ? 10 : 1;
	}
	while (*text == ' ')
		text++;
	for (const struct unit *unit = units; unit->name; unit++) {
		if (strcasecmp(text, unit->name) != 0)
			continue;
		if (whole > max / unit->factor || (hundredths && unit->factor == 1))
			return false;
		*out = whole * unit->factor + hundredths * unit->factor / 100;
		return *out <= max;
	}
	return false;
}

int units_number(const char *text, uint64_t min, uint64_t max, uint64_t *out, struct err *e)
{
	const char *at = text;

	if (!take_digits(&at, out) || *at || *out < min || *out > max)
		return err_usage(e, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text,
				 min, max);
	return 0;
}

int units_size(const char *text, uint64_t *bytes, struct err *e)
{
	if (!parse_scaled(text, size_units, 1024 * TIB, bytes))
		return err_usage(e, "'%s' is not a size; write it like 512KiB, 64MiB or 1.5GiB",
				 text);
	return 0;
}

int units_duration(const char *text, int64_t *duration, struct err *e)
{
	uint64_t value;

	if (!parse_scaled(text, time_units, 36500 * DAY, &value))
		return err_usage(
			e, "'%s' is not a duration; write it like 500ms, 240s, 10m, 24h or 30d",
			text);
	*duration = (int64_t)value;
	return 0;
}

int units_switch(const char *text, bool *on, struct err *e)
{
	static const char *const words[] = { "off", "on", "no", "yes", "false", "true", "0", "1" };

	for (size_t i = 0; i < ARRAY_LEN(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*on = i % 2 == 1;
			return 0;
		}
	}
	return err_usage(e, "'%s' is neither on nor off", text);
}

struct units_text units_format_size(uint64_t bytes)
{
	static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB" };
	struct units_text out;
	double value = (double)bytes;
	size_t step = 0;

	for (; value >= 1024 && step + 1 < ARRAY_LEN(names); step++)
		value /= 1024;
	TEXT_PUT(out.text, "%.*f %s", step ? 1 : 0, value, names[step]);
	return out;
}

int units_rate(const char *text, uint64_t *rate, struct err *e)
{
	scoped_free char *size =
		text_format("%.*s", (int)strlen(text) - (text_ends(text, "/s") ? 2 : 0), text);

	*rate = 0;
	if (strcasecmp(text, "off") == 0)
		return 0;
	if (units_size(size, rate, e) < 0)
		return -1;
	return *rate < KIB ? err_usage(e, "a rate is at least 1KiB/s, or 'off'") : 0;
}

struct units_text units_format_duration(int64_t duration)
{
	static const struct {
		int64_t span;
		const char *name;
	} steps[] = {
		{ DAY, "d" }, { HOUR, "h" }, { MINUTE, "m" }, { SECOND, "s" }, { MILLISECOND, "ms" }
	};
	struct units_text out = { "forever" };
	size_t i = 0;

	while (i + 1 < ARRAY_LEN(steps) &&
	       (duration % steps[i].span || (!duration && steps[i].span > SECOND)))
		i++;
	if (duration != NEVER)
		TEXT_PUT(out.text, "%" PRId64 "%s", duration / steps[i].span, steps[i].name);
	return out;
}
