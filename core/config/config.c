#include "core/config/config.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "core/config/config_keys.h"
#include "core/mem.h"
#include "core/text.h"

struct config_loader {
	struct config *config;
	struct config_section *section; /* NULL inside a section of config_keys.h */
	unsigned int lines[CONFIG_KEYS_MAX];
	unsigned int store_line; /* of the first key in [s3] */
};

static int open_guest(struct config_loader *l, const struct ini_entry *entry, struct err *e)
{
	struct config *config = l->config;

	if (!*entry->argument)
		return err_set(e, 0, "[guest] needs a name, as in [guest 830]");
	for (size_t i = 0; i < config->guest_count; i++) {
		if (text_equal(config->guests[i].name, entry->argument))
			return err_set(e, 0, "[guest %s] is already on line %u; merge the two",
				       entry->argument, config->guests[i].line);
	}
	config->guests = mem_grow(config->guests, config->guest_count, sizeof(*config->guests));
	l->section = &config->guests[config->guest_count++];
	*l->section =
		(struct config_section){ .name = text_copy(entry->argument), .line = entry->line };
	return 0;
}

static int open_section(struct config_loader *l, const struct ini_entry *entry, struct err *e)
{
	if (text_equal(entry->section, "guest"))
		return open_guest(l, entry, e);
	l->section = text_equal(entry->section, "record") ? &l->config->defaults : NULL;
	if (!l->section && !config_keys_have_section(entry->section))
		return err_set(
			e, 0,
			"unknown section [%s]; use [record], [guest NAME], [proxmox], [libvirt], "
			"[evidence], [s3], [retention] or [selfcheck]",
			entry->section);
	return *entry->argument ? err_set(e, 0, "[%s] takes no name", entry->section) : 0;
}

static int unknown_key(const struct ini_entry *entry, struct err *e)
{
	return err_set(e, 0, "unknown key '%s' in [%s]; check its spelling in tapwitness.conf(5)",
		       entry->key, entry->section);
}

static int set_plain(struct config_loader *l, const struct ini_entry *entry, struct err *e)
{
	const int known = config_keys_set(l->config, entry, l->lines, e);

	if (!l->store_line && text_equal(entry->section, "s3"))
		l->store_line = entry->line;
	return known == 0 ? unknown_key(entry, e) : known < 0 ? -1 : 0;
}

static int add_value(struct config_section *section, const struct ini_entry *entry, struct err *e)
{
	const struct setting *setting = spec_find(entry->key);

	if (!setting)
		return unknown_key(entry, e);
	if (setting->per_guest && !section->name)
		return err_set(e, 0, "%s belongs to one guest; move it to a [guest NAME] section",
			       entry->key);
	for (size_t i = 0; i < section->count && !setting->repeats; i++) {
		if (section->values[i].setting == setting)
			return err_set(e, 0, "%s is already set on line %u; keep one", entry->key,
				       section->values[i].line);
	}
	section->values = mem_grow(section->values, section->count, sizeof(*section->values));
	section->values[section->count++] =
		(struct config_value){ setting, text_copy(entry->value), entry->line };
	return 0;
}

static int on_entry(void *context, const struct ini_entry *entry, struct err *e)
{
	struct config_loader *l = context;

	if (!entry->key)
		return open_section(l, entry, e);
	return l->section ? add_value(l->section, entry, e) : set_plain(l, entry, e);
}

static int apply_section(const struct config *config, const struct config_section *section,
			 struct spec *spec, struct err *e)
{
	for (size_t i = 0; i < section->count; i++) {
		const struct config_value *value = &section->values[i];

		if (spec_set(spec, value->setting, value->text, config->folder, e) < 0)
			return err_locate(e, config->path, value->line);
	}
	return 0;
}

static int check_section(const struct config *config, const struct config_section *section,
			 struct err *e)
{
	scoped_spec struct spec scratch;

	spec_init(&scratch);
	return apply_section(config, section, &scratch, e);
}

int config_load(struct config *config, const char *path, struct err *e)
{
	const char *from_environment = getenv("TAPWITNESS_CONFIG");
	struct config_loader loader = { .config = config };
	size_t len;

	if (!path && from_environment && *from_environment)
		path = from_environment;
	*config = (struct config){ .path = text_copy(path ? path : CONFIG_DEFAULT_PATH) };
	scoped_free char *absolute = io_absolute(NULL, config->path);
	scoped_free char *data = ini_read(config->path, &len, e);

	config->folder = io_parent(absolute);
	storage_defaults(&config->store, &config->retention);
	if (!data)
		return !path && e->code == ENOENT ? 0 : -1;
	if (ini_visit(config->path, data, len, on_entry, &loader, e) < 0)
		return -1;
	if (loader.store_line && storage_check(&config->store, e) < 0)
		return err_locate(e, config->path, loader.store_line);
	for (size_t i = 0; i < config->guest_count; i++) {
		if (check_section(config, &config->guests[i], e) < 0)
			return -1;
	}
	return check_section(config, &config->defaults, e);
}

static void free_section(struct config_section *section)
{
	for (size_t i = 0; i < section->count; i++)
		free(section->values[i].text);
	free(section->values);
	free(section->name);
}

void config_free(struct config *config)
{
	for (size_t i = 0; i < config->guest_count; i++)
		free_section(&config->guests[i]);
	config_keys_free(config);
	free_section(&config->defaults);
	free(config->guests);
	free(config->path);
	free(config->folder);
	*config = (struct config){ 0 };
}

const struct config_section *config_guest(const struct config *config, const char *name)
{
	const struct config_section *best = NULL;

	for (size_t i = 0; i < config->guest_count; i++) {
		const struct config_section *guest = &config->guests[i];

		if (text_equal(guest->name, name))
			return guest;
		if (fnmatch(guest->name, name, 0) == 0 &&
		    (!best || strlen(guest->name) > strlen(best->name)))
			best = guest;
	}
	return best;
}

int config_apply(const struct config *config, const char *name, struct spec *spec, struct err *e)
{
	const struct config_section *guest = config_guest(config, name);

	if (apply_section(config, &config->defaults, spec, e) < 0)
		return -1;
	return guest ? apply_section(config, guest, spec, e) : 0;
}
