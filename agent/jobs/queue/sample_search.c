#include "agent/jobs/queue/sample_search.h"

#include <errno.h>
#include <fcntl.h>

#include "core/mem.h"
#include "core/process/forked_step.h"
#include "core/text.h"
#include "upload/s3/object.h"

/* Whoever can write samples could give many files one name. */
#define CANDIDATES_MAX 4

struct search {
	struct sample *sample;
	const struct config *config;
	uint64_t limit;
	const struct digest *sha256;
	struct err why_not;
};

/* Takes over fd. */
static bool is_it(struct search *s, int fd, const char *path)
{
	scoped_free char *shown = text_escape(path);

	sample_close(s->sample);
	if (sample_open(s->sample, fd, shown, s->limit, &s->why_not) < 0)
		return false;
	if (text_equal(s->sample->sha256.hex, s->sha256->hex))
		return true;
	err_set(&s->why_not, 0, "%s has other content, with the SHA-256 %s", shown,
		s->sample->sha256.hex);
	return false;
}

/* It is called by its hash, with or without an ending. */
static bool search_folder(struct search *s, const char *folder)
{
	scoped_fd int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_names struct names files = { 0 };
	size_t tried = 0;

	if (dir < 0 || io_list(dir, ".", &files) < 0)
		err_set(&s->why_not, errno, "cannot list %s", folder);
	for (size_t i = 0; i < files.count && tried < CANDIDATES_MAX; i++) {
		const char *name = files.items[i];

		if (strncasecmp(name, s->sha256->hex, DIGEST_HEX_LEN) != 0 ||
		    (name[DIGEST_HEX_LEN] && name[DIGEST_HEX_LEN] != '.'))
			continue;
		scoped_free char *path = io_absolute(folder, name);

		tried++;
		if (is_it(s, io_open_plain(dir, name), path))
			return true;
	}
	return false;
}

enum presence {
	ABSENT,
	TOO_LARGE,
	DOWNLOADED,
};

struct download_step {
	const struct search *search;
	const char *key;
	int fd;
	enum presence presence;
};

static int download(void *context, struct err *e)
{
	struct download_step *d = context;
	scoped_store struct store store = { 0 };
	struct object object;

	if (store_load(&store, &d->search->config->store, e) < 0 ||
	    store_connect(&store, &(struct file_access){ 0 }, e) < 0)
		return -1;
	const int present = object_head(&store, d->key, NULL, &object, e);

	if (present <= 0)
		return present;
	d->presence = object.size > d->search->limit ? TOO_LARGE : DOWNLOADED;
	if (d->presence == TOO_LARGE)
		return STATUS_OK;
	return object_download(&store, d->key, NULL, &(struct download){ d->fd, object.size }, e);
}

/* Returns as sample_search does. */
static int search_bucket(struct search *s)
{
	scoped_free char *key =
		text_format("%s%s", s->config->store.samples_prefix, s->sha256->hex);
	scoped_fd int fd = io_memory_file("", 0);
	struct download_step step = { s, key, fd };

	if (fd < 0 || forked_step_run(download, &step, &step.presence, sizeof(step.presence),
				      &s->why_not) != 0)
		return err_as(&s->why_not, STATUS_LATER, "cannot get %s from the store", key);
	if (step.presence == TOO_LARGE)
		err_set(&s->why_not, 0, "%s in the store is over the sample_size of %s", key,
			units_format_size(s->limit).text);
	return step.presence == DOWNLOADED && is_it(s, io_take(&fd), key);
}

int sample_search(struct sample *sample, const struct config *config,
		  const struct job_profile *profile, const struct digest *sha256, struct err *e)
{
	struct search s = { sample, config, profile->sample_size, sha256 };
	int found = 0;

	*sample = (struct sample){ .fd = -1 };
	err_set(&s.why_not, 0, "the sample is in none of the folders%s",
		config->store.endpoint ? ", nor in the store" : "");
	for (size_t i = 0; i < profile->samples.count && !found; i++)
		found = search_folder(&s, profile->samples.items[i]);
	if (!found && config->retention.samples_dir)
		found = search_folder(&s, config->retention.samples_dir);
	if (!found && config->store.endpoint)
		found = search_bucket(&s);
	*e = s.why_not;
	return found;
}
