#include "core/config/config_keys.h"

#include <strings.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

enum kind {
	KIND_TEXT,
	KIND_PREFIX, /* text that may be empty */
	KIND_PATH,
	KIND_WORDS, /* the only kind that repeats */
	KIND_CHOICE,
	KIND_SWITCH,
	KIND_NUMBER,
	KIND_SIZE,
	KIND_RATE,
	KIND_AGE,
	KIND_DURATION,
};

struct key {
	const char *section;
	const char *name;
	enum kind kind;
	size_t offset;
	uint64_t min; /* 0 also allows "off" */
	uint64_t max;
	const char *choices[3]; /* in the order of the member's enum */
};

#define AT(member) offsetof(struct config, member)

static const struct key keys[] = {
	{ "evidence", "group", KIND_TEXT, AT(group) },
	{ "evidence", "trusted_keys", KIND_PATH, AT(trusted_keys) },
	{ "proxmox", "config_dir", KIND_TEXT, AT(proxmox_config_dir) },
	{ "proxmox", "run_dir", KIND_TEXT, AT(proxmox_run_dir) },
	{ "proxmox", "lock_dir", KIND_TEXT, AT(proxmox_lock_dir) },
	{ "libvirt", "config_dir", KIND_PATH, AT(libvirt_config_dir) },
	{ "selfcheck", "target", KIND_WORDS, AT(selfcheck.targets) },
	{ "selfcheck", "skip", KIND_WORDS, AT(selfcheck.skips) },
	{ "s3", "endpoint", KIND_TEXT, AT(store.endpoint) },
	{ "s3", "bucket", KIND_TEXT, AT(store.bucket) },
	{ "s3", "region", KIND_TEXT, AT(store.region) },
	{ "s3", "prefix", KIND_PREFIX, AT(store.prefix) },
	{ "s3", "export_prefix", KIND_TEXT, AT(store.export_prefix) },
	{ "s3", "samples_prefix", KIND_TEXT, AT(store.samples_prefix) },
	{ "s3", "allow_http", KIND_TEXT, AT(store.allow_http) },
	{ "s3", "ca_file", KIND_PATH, AT(store.ca_file) },
	{ "s3", "credentials_file", KIND_PATH, AT(store.credentials_file) },
	{ "s3", "profile", KIND_TEXT, AT(store.profile) },
	{ "s3", "addressing", KIND_CHOICE, AT(store.addressing), .choices = { "path", "virtual" } },
	{ "s3", "object_lock", KIND_CHOICE, AT(store.object_lock),
	  .choices = { "off", "governance", "compliance" } },
	{ "s3", "part_size", KIND_SIZE, AT(store.part_size), 5 * MIB, 5 * GIB },
	{ "s3", "multipart_threshold", KIND_SIZE, AT(store.multipart_threshold), 5 * MIB, 5 * GIB },
	{ "s3", "bandwidth", KIND_RATE, AT(store.bandwidth) },
	{ "s3", "parallel", KIND_NUMBER, AT(store.parallel), 1, 64 },
	{ "s3", "timeout", KIND_DURATION, AT(store.timeout), SECOND, HOUR },
	{ "retention", "raw", KIND_AGE, AT(retention.ages[CLASS_RAW]), SECOND },
	{ "retention", "failed", KIND_AGE, AT(retention.ages[CLASS_FAILED]), SECOND },
	{ "retention", "export", KIND_AGE, AT(retention.ages[CLASS_EXPORT]), SECOND },
	{ "retention", "local", KIND_AGE, AT(retention.local) },
	{ "retention", "samples", KIND_AGE, AT(retention.samples), SECOND },
	{ "retention", "samples_remote", KIND_AGE, AT(retention.samples_remote), SECOND },
	{ "retention", "samples_dir", KIND_PATH, AT(retention.samples_dir) },
	{ "retention", "budget", KIND_SIZE, AT(retention.budget), 0, UINT64_MAX },
	{ "retention", "drop_segments", KIND_SWITCH, AT(retention.drop_segments) },
};

_Static_assert(ARRAY_LEN(keys) <= CONFIG_KEYS_MAX, "CONFIG_KEYS_MAX is too small");

static void *member_of(struct config *config, const struct key *key)
{
	return (char *)config + key->offset;
}

static bool holds_text(const struct key *key)
{
	return key->kind == KIND_TEXT || key->kind == KIND_PREFIX || key->kind == KIND_PATH;
}

static int read_choice(const struct key *key, const char *text, unsigned int *choice, struct err *e)
{
	for (*choice = 0; *choice < ARRAY_LEN(key->choices) && key->choices[*choice]; ++*choice) {
		if (strcasecmp(key->choices[*choice], text) == 0)
			return 0;
	}
	return err_set(e, 0, "'%s' is none of %s, %s%s%s", text, key->choices[0], key->choices[1],
		       key->choices[2] ? ", " : "", key->choices[2] ? key->choices[2] : "");
}

static int read_size(const struct key *key, const char *text, uint64_t *size, struct err *e)
{
	*size = 0;
	if (!key->min && strcasecmp(text, "off") == 0)
		return 0;
	if (units_size(text, size, e) < 0)
		return -1;
	if (key->min && (*size < key->min || *size > key->max))
		return err_set(e, 0, "it must be from %s to %s", units_format_size(key->min).text,
			       units_format_size(key->max).text);
	return 0;
}

/* Elsewhere 0 often means "for ever", so it must not mean "at once" here. */
static int read_age(const struct key *key, const char *text, int64_t *age, struct err *e)
{
	*age = NEVER;
	if (strcasecmp(text, "forever") == 0 || strcasecmp(text, "off") == 0)
		return 0;
	if (units_duration(text, age, e) < 0)
		return -1;
	return (uint64_t)*age < key->min ? err_set(e, 0, "it must be at least 1s, or 'forever'")
					 : 0;
}

static int read_duration(const struct key *key, const char *text, int64_t *duration, struct err *e)
{
	if (units_duration(text, duration, e) < 0)
		return -1;
	if ((uint64_t)*duration < key->min || (uint64_t)*duration > key->max)
		return err_set(e, 0, "it must be from %s to %s",
			       units_format_duration((int64_t)key->min).text,
			       units_format_duration((int64_t)key->max).text);
	return 0;
}

static int read_words(const char *text, struct names *words)
{
	scoped_free char *copy = text_lower(text_copy(text));

	for (char *rest = copy, *word; (word = strsep(&rest, " \t,"));) {
		if (*word)
			names_add(words, word);
	}
	return 0;
}

static int read_value(struct config *config, const struct key *key, const char *text, struct err *e)
{
	void *member = member_of(config, key);

	switch (key->kind) {
	case KIND_WORDS:
		return read_words(text, member);
	case KIND_CHOICE:
		return read_choice(key, text, member, e);
	case KIND_SWITCH:
		return units_switch(text, member, e);
	case KIND_NUMBER:
		return units_number(text, key->min, key->max, member, e);
	case KIND_SIZE:
		return read_size(key, text, member, e);
	case KIND_RATE:
		return units_rate(text, member, e);
	case KIND_AGE:
		return read_age(key, text, member, e);
	case KIND_DURATION:
		return read_duration(key, text, member, e);
	default:
		mem_release(member);
		*(char **)member = key->kind == KIND_PATH ? io_absolute(config->folder, text)
							  : text_copy(text);
		return 0;
	}
}

bool config_keys_have_section(const char *section)
{
	for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
		if (text_equal(keys[i].section, section))
			return true;
	}
	return false;
}

int config_keys_set(struct config *config, const struct ini_entry *entry,
		    unsigned int lines[CONFIG_KEYS_MAX], struct err *e)
{
	for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
		const struct key *key = &keys[i];

		if (!text_equal(key->section, entry->section) || !text_equal(key->name, entry->key))
			continue;
		if (lines[i] && key->kind != KIND_WORDS)
			return err_set(e, 0, "%s is already set on line %u; keep one", key->name,
				       lines[i]);
		if (!*entry->value && key->kind != KIND_PREFIX)
			return err_set(e, 0, "%s needs exactly one value", key->name);
		lines[i] = entry->line;
		return read_value(config, key, entry->value, e) < 0 ? err_wrap(e, "%s", key->name)
								    : 1;
	}
	return 0;
}

void config_keys_free(struct config *config)
{
	for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
		if (holds_text(&keys[i]))
			mem_release(member_of(config, &keys[i]));
		if (keys[i].kind == KIND_WORDS)
			names_free(member_of(config, &keys[i]));
	}
}
