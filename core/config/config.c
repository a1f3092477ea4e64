#include "core/config/config.h"

#include <errno.h>
#include <fnmatch.h>
#include <strings.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

static int read_target(const struct setting_value *v, struct err *e)
{
	scoped_free char *target = text_lower(text_copy(v->text));

	(void)e;
	names_add(setting_member(v), target);
	return 0;
}

static int read_rate(const struct setting_value *v, struct err *e)
{
	return units_rate(v->text, setting_member(v), e);
}

static const char *const addressings[] = { "path", "virtual", NULL };
static const char *const object_locks[] = { "off", "governance", "compliance", NULL };

#define AT(member) offsetof(struct config, member)
/* Elsewhere 0 often means "for ever", so where it would delete evidence at once it is refused. */
#define AGE(member, min) setting_duration, AT(retention.member), min, 0, OFF_OR_FOREVER_IS_NEVER

/* All but [record] and [guest NAME], whose keys are spec_settings. */
static const struct setting keys[] = {
	{ "evidence", "group", setting_text, AT(group) },
	{ "evidence", "trusted_keys", setting_path, AT(trusted_keys) },
	{ "proxmox", "config_dir", setting_text, AT(proxmox_config_dir) },
	{ "proxmox", "run_dir", setting_text, AT(proxmox_run_dir) },
	{ "proxmox", "lock_dir", setting_text, AT(proxmox_lock_dir) },
	{ "libvirt", "config_dir", setting_path, AT(libvirt_config_dir) },
	{ "selfcheck", "target", read_target, AT(selfcheck.targets), .flags = SETTING_WORDS },
	{ "selfcheck", "skip", read_target, AT(selfcheck.skips), .flags = SETTING_WORDS },
	{ "s3", "endpoint", setting_text, AT(store.endpoint) },
	{ "s3", "bucket", setting_text, AT(store.bucket) },
	{ "s3", "region", setting_text, AT(store.region) },
	{ "s3", "prefix", setting_text, AT(store.prefix), .flags = SETTING_MAY_BE_EMPTY },
	{ "s3", "export_prefix", setting_text, AT(store.export_prefix) },
	{ "s3", "samples_prefix", setting_text, AT(store.samples_prefix) },
	{ "s3", "index_prefix", setting_text, AT(store.index_prefix) },
	{ "s3", "ledger_prefix", setting_text, AT(store.ledger_prefix) },
	{ "s3", "allow_http", setting_text, AT(store.allow_http) },
	{ "s3", "ca_file", setting_path, AT(store.ca_file) },
	{ "s3", "credentials_file", setting_path, AT(store.credentials_file) },
	{ "s3", "profile", setting_text, AT(store.profile) },
	{ "s3", "addressing", setting_choice, AT(store.addressing), .choices = addressings },
	{ "s3", "object_lock", setting_choice, AT(store.object_lock), .choices = object_locks },
	{ "s3", "part_size", setting_size, AT(store.part_size), 5 * MIB, 5 * GIB },
	{ "s3", "multipart_threshold", setting_size, AT(store.multipart_threshold), 5 * MIB,
	  5 * GIB },
	{ "s3", "bandwidth", read_rate, AT(store.bandwidth) },
	{ "s3", "parallel", setting_number, AT(store.parallel), 1, 64 },
	{ "s3", "timeout", setting_duration, AT(store.timeout), SECOND, HOUR },
	{ "retention", "raw", AGE(ages[CLASS_RAW], SECOND) },
	{ "retention", "failed", AGE(ages[CLASS_FAILED], SECOND) },
	{ "retention", "export", AGE(ages[CLASS_EXPORT], SECOND) },
	{ "retention", "local", AGE(local, 0) },
	{ "retention", "samples", AGE(samples, SECOND) },
	{ "retention", "samples_remote", AGE(samples_remote, SECOND) },
	{ "retention", "samples_dir", setting_path, AT(retention.samples_dir) },
	{ "retention", "budget", setting_size, AT(retention.budget), .off = OFF_IS_ZERO },
	{ "retention", "drop_segments", setting_switch, AT(retention.drop_segments) },
	{ "retention", "make_room", setting_switch, AT(retention.make_room) },
	{ "notify", "url", setting_text, AT(notify.url) },
	{ "notify", "secret_file", setting_path, AT(notify.secret_file) },
	{ "notify", "ca_file", setting_path, AT(notify.ca_file) },
	{ "notify", "allow_http", setting_text, AT(notify.allow_http) },
	{ "notify", "link_expires", setting_duration, AT(notify.link_expires), SECOND, 7 * DAY },
	{ "notify", "timeout", setting_duration, AT(notify.timeout), SECOND, HOUR },
	{ "timestamp", "url", setting_text, AT(timestamp.url) },
	{ "timestamp", "ca_file", setting_path, AT(timestamp.ca_file) },
	{ "timestamp", "tls_ca_file", setting_path, AT(timestamp.tls_ca_file) },
	{ "timestamp", "timeout", setting_duration, AT(timestamp.timeout), SECOND, HOUR },
	{ 0 },
};

struct config_loader {
	struct config *config;
	struct config_section *section; /* NULL inside a section of keys[] */
	struct config_job *job;         /* inside one */
	struct map seen;
	unsigned int store_line; /* of the first key in [s3] */
	unsigned int notify_line;
	unsigned int timestamp_line;
};

static int open_guest(struct config_loader *l, const struct ini_entry *entry, struct err *e)
{
	struct config *config = l->config;

	if (!*entry->argument)
		return err_set(e, 0, "[guest] needs a name, as in [guest 830]");
	bool fresh;
	size_t *number = map_add_text(&config->guest_numbers, entry->argument, &fresh);

	if (!fresh)
		return err_set(e, 0, "[guest %s] is already on line %u; merge the two",
			       entry->argument, config->guests[*number].line);
	*number = config->guest_count;
	APPEND(config->guests, config->guest_count,
	       (struct config_section){ .name = text_copy(entry->argument), .line = entry->line });
	l->section = &config->guests[config->guest_count - 1];
	return 0;
}

static int open_job(struct config_loader *l, const struct ini_entry *entry, struct err *e)
{
	struct config *config = l->config;
	const struct config_job *earlier = config_job(config, entry->argument, ERR_IGNORED);

	if (!*entry->argument)
		return err_set(e, 0, "[job] needs a name, as in [job sandbox]");
	if (earlier)
		return err_set(e, 0, "[job %s] is already on line %u; merge the two",
			       entry->argument, earlier->run.line);
	APPEND(config->jobs, config->job_count,
	       (struct config_job){ { .name = text_copy(entry->argument), .line = entry->line } });
	l->job = &config->jobs[config->job_count - 1];
	l->section = &l->job->run;
	job_profile_init(&l->job->profile);
	return 0;
}

static int open_section(struct config_loader *l, const struct ini_entry *entry, struct err *e)
{
	l->job = NULL;
	if (text_equal(entry->section, "job"))
		return open_job(l, entry, e);
	if (text_equal(entry->section, "guest"))
		return open_guest(l, entry, e);
	l->section = text_equal(entry->section, "record") ? &l->config->defaults : NULL;
	if (!l->section && !settings_find(keys, entry->section, NULL))
		return err_set(
			e, 0,
			"unknown section [%s]; use [record], [guest NAME], [job NAME], [proxmox], "
			"[libvirt], [evidence], [s3], [retention], [notify], [timestamp] or "
			"[selfcheck]",
			entry->section);
	return *entry->argument ? err_set(e, 0, "[%s] takes no name", entry->section) : 0;
}

/* A run's settings are kept as text, and read for each guest that they apply to. */
static int keep_value(struct config_section *section, const struct setting *setting,
		      const struct ini_entry *entry, struct err *e)
{
	if (setting->flags & SETTING_PER_GUEST && !section->name)
		return err_set(e, 0, "%s belongs to one guest; move it to a [guest NAME] section",
			       entry->key);
	APPEND(section->values, section->count,
	       (struct config_value){ setting, text_copy(entry->value), entry->line });
	return 0;
}

static int on_job_entry(struct config_loader *l, const struct ini_entry *entry, struct err *e)
{
	const struct setting *own = settings_find(job_settings, "job", entry->key);
	const struct setting *setting = own ? own : spec_find(entry->key);

	if (settings_admit(&l->seen, setting, entry, "tapwitness.conf(5)", e) < 0)
		return -1;
	if (own)
		return settings_read(&(struct setting_value){ own, entry->value, &l->job->profile,
							      l->config->folder },
				     e);
	if (!job_profile_takes(setting))
		return err_set(e, 0, "a job sets its run's %s itself; remove the line", entry->key);
	return keep_value(l->section, setting, entry, e);
}

static int on_entry(void *context, const struct ini_entry *entry, struct err *e)
{
	struct config_loader *l = context;

	if (!entry->key)
		return open_section(l, entry, e);
	if (l->job)
		return on_job_entry(l, entry, e);
	const struct setting *setting = l->section
						? spec_find(entry->key)
						: settings_find(keys, entry->section, entry->key);

	if (settings_admit(&l->seen, setting, entry, "tapwitness.conf(5)", e) < 0)
		return -1;
	if (l->section)
		return keep_value(l->section, setting, entry, e);
	if (!l->store_line && text_equal(entry->section, "s3"))
		l->store_line = entry->line;
	if (!l->notify_line && text_equal(entry->section, "notify"))
		l->notify_line = entry->line;
	if (!l->timestamp_line && text_equal(entry->section, "timestamp"))
		l->timestamp_line = entry->line;
	return settings_read(
		&(struct setting_value){ setting, entry->value, l->config, l->config->folder }, e);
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

static int check_job(const struct config *config, struct config_job *job, struct err *e)
{
	const char *policy = config_section_value(&job->run, "policy");

	if (check_section(config, &job->run, e) < 0)
		return -1;
	if (!policy || strcasecmp(policy, "none") == 0)
		err_set(e, 0, "it needs a policy of its own");
	else if (job_profile_check(&job->profile, job->run.name, e) == 0)
		return 0;
	err_wrap(e, "[job %s]", job->run.name);
	return err_locate(e, config->path, job->run.line);
}

int config_load(struct config *config, const char *path, struct err *e)
{
	const char *from_environment = getenv("TAPWITNESS_CONFIG");
	struct config_loader loader = { .config = config };
	size_t len;

	if (!path && from_environment && *from_environment)
		path = from_environment;
	*config = (struct config){ .path = text_copy(path ? path : CONFIG_DEFAULT_PATH),
				   .notify = { .link_expires = DAY, .timeout = 30 * SECOND },
				   .timestamp.timeout = 10 * SECOND,
				   .guest_numbers = { sizeof(size_t) } };
	scoped_free char *absolute = io_absolute(NULL, config->path);
	scoped_free char *data = ini_read(config->path, &len, e);

	config->folder = io_parent(absolute);
	storage_defaults(&config->store, &config->retention);
	if (!data)
		return !path && e->code == ENOENT ? 0 : -1;
	const int result = ini_visit(config->path, data, len, on_entry, &loader, e);

	map_free(&loader.seen);
	if (result < 0)
		return -1;
	if (loader.store_line && storage_check(&config->store, e) < 0)
		return err_locate(e, config->path, loader.store_line);
	if (loader.notify_line && notify_settings_check(&config->notify, e) < 0)
		return err_locate(e, config->path, loader.notify_line);
	if (loader.timestamp_line && timestamp_settings_check(&config->timestamp, e) < 0)
		return err_locate(e, config->path, loader.timestamp_line);
	config->retention.awaits_notices = config->notify.url;
	for (size_t i = 0; i < config->guest_count; i++) {
		if (check_section(config, &config->guests[i], e) < 0)
			return -1;
	}
	for (size_t i = 0; i < config->job_count; i++) {
		if (check_job(config, &config->jobs[i], e) < 0)
			return -1;
	}
	return check_section(config, &config->defaults, e);
}

void config_section_free(struct config_section *section)
{
	for (size_t i = 0; i < section->count; i++)
		free(section->values[i].text);
	free(section->values);
	free(section->name);
}

void config_free(struct config *config)
{
	for (size_t i = 0; i < config->guest_count; i++)
		config_section_free(&config->guests[i]);
	for (size_t i = 0; i < config->job_count; i++) {
		config_section_free(&config->jobs[i].run);
		job_profile_free(&config->jobs[i].profile);
	}
	for (const struct setting *s = keys; s->key; s++) {
		if (s->read == setting_text || s->read == setting_path)
			mem_release((char *)config + s->offset);
	}
	names_free(&config->selfcheck.targets);
	names_free(&config->selfcheck.skips);
	config_section_free(&config->defaults);
	map_free(&config->guest_numbers);
	free(config->guests);
	free(config->jobs);
	free(config->notify.origin);
	free(config->timestamp.origin);
	free(config->path);
	free(config->folder);
	*config = (struct config){ 0 };
}

const struct config_section *config_guest(const struct config *config, const char *name)
{
	const size_t *number = map_find_text(&config->guest_numbers, name);
	const struct config_section *best = NULL;

	if (number)
		return &config->guests[*number];
	for (size_t i = 0; i < config->guest_count; i++) {
		const struct config_section *guest = &config->guests[i];

		if (fnmatch(guest->name, name, 0) == 0 &&
		    (!best || strlen(guest->name) > strlen(best->name)))
			best = guest;
	}
	return best;
}

const struct config_job *config_job(const struct config *config, const char *name, struct err *e)
{
	for (size_t i = 0; i < config->job_count; i++) {
		if (text_equal(config->jobs[i].run.name, name))
			return &config->jobs[i];
	}
	err_usage(e, "there is no [job %.70s] in %s", name, config->path);
	return NULL;
}

const char *config_section_value(const struct config_section *section, const char *key)
{
	for (size_t i = section->count; i-- > 0;) {
		if (text_equal(section->values[i].setting->key, key))
			return section->values[i].text;
	}
	return NULL;
}

int config_apply(const struct config *config, const char *name, struct spec *spec, struct err *e)
{
	const struct config_section *guest = config_guest(config, name);

	if (apply_section(config, &config->defaults, spec, e) < 0)
		return -1;
	return guest ? apply_section(config, guest, spec, e) : 0;
}
