#include "agent/host/saved_spec.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "agent/host/facts.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define SAVED_SPEC_MAX (16 * MIB)

static int store(const struct spool *spool, const struct spec *spec, json_t *content)
{
	scoped_json json_t *saved = content;
	scoped_free char *folder = spool_run_path(spool, spec->name);
	scoped_fd int dir = io_open_dir(AT_FDCWD, folder);

	json_put(saved, "boot", facts_boot());
	scoped_free char *text = json_line(saved);

	return dir < 0 ? -1 : io_replace(dir, spec->saved_as, text, 0600, false);
}

static json_t *fetch(const struct spool *spool, const char *name, const char *saved_as)
{
	scoped_free char *path = text_format("%s/run/%s/%s", spool->path, name, saved_as);

	return json_read_at(AT_FDCWD, path, SAVED_SPEC_MAX);
}

int saved_spec_write(const struct spool *spool, const struct spec *spec, struct err *e)
{
	if (store(spool, spec,
		  json_build("{sO so sI sI sO* sO*}", "settings", spec->applied, "guest",
			     guest_to_json(&spec->guest), "since", (json_int_t)spec->saved_at,
			     "group", (json_int_t)spool->group, "first_labels", spec->first_labels,
			     "job", spec->job)) < 0)
		return err_set(e, errno, "cannot save the run's settings under %s/run",
			       spool->path);
	return 0;
}

int saved_spec_read(struct spool *spool, const char *name, const char *saved_as, struct spec *spec,
		    struct err *e)
{
	scoped_json json_t *saved = fetch(spool, name, saved_as);

	if (!saved)
		return errno == ENOENT ? 0 : err_set(e, errno, "cannot read the run's settings");
	TEXT_PUT(spec->name, "%s", name);
	spec->saved_as = text_copy(saved_as);
	spec->saved_at = (int64_t)json_get_count(saved, "since");
	guest_from_json(&spec->guest, json_object_get(saved, "guest"));
	spec->first_labels = json_incref(json_object_get(saved, "first_labels"));
	spec->job = json_incref(json_object_get(saved, "job"));
	spool->group = (gid_t)json_get_count(saved, "group");
	json_each_item(json_object_get(saved, "settings"), i, entry) {
		const struct setting *setting = spec_find(json_get_text(entry, "key"));

		if (!setting)
			return err_usage(e, "this version has no setting '%s'",
					 json_get_text(entry, "key"));
		if (spec_set(spec, setting, json_get_text(entry, "value"),
			     json_get_text(entry, "base"), e) < 0)
			return -1;
	}
	return spec_finish(spec, e) < 0 ? -1 : 1;
}

void saved_spec_write_error(const struct spool *spool, const struct spec *spec,
			    const struct err *why)
{
	if (spec->saved_as && store(spool, spec, json_of_error(why)) < 0)
		saved_spec_remove(spool, spec);
}

bool saved_spec_read_error(const struct spool *spool, const struct spec *spec, struct err *why)
{
	scoped_json json_t *saved = fetch(spool, spec->name, spec->saved_as);

	return json_to_error(saved, why);
}

void saved_spec_remove(const struct spool *spool, const struct spec *spec)
{
	scoped_free char *folder = spool_run_path(spool, spec->name);
	scoped_free char *path = spec->saved_as ? io_absolute(folder, spec->saved_as) : NULL;

	if (path && unlink(path) == 0)
		rmdir(folder);
}

void saved_spec_cancel(const struct run_lock *lock, bool all)
{
	scoped_names struct names entries = { 0 };
	scoped_json json_t *boot = facts_boot();

	if (io_list(lock->dir, ".", &entries) < 0)
		return;
	for (size_t i = 0; i < entries.count; i++) {
		if (!text_starts(entries.items[i], "order-"))
			continue;
		scoped_json json_t *saved =
			json_read_at(lock->dir, entries.items[i], SAVED_SPEC_MAX);

		if (all || !json_equal(boot, json_object_get(saved, "boot")))
			unlinkat(lock->dir, entries.items[i], 0);
	}
}
