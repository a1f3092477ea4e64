#include "agent/jobs/drivers/own_guest.h"

#include <errno.h>
#include <fcntl.h>

#include "agent/jobs/drivers/tap.h"
#include "core/digest.h"
#include "core/json.h"

static int note_hash(json_t *job, const char *key, const char *path, struct err *e)
{
	scoped_fd int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
	struct digest hash;
	uint64_t size;

	if (!path)
		return 0;
	if (fd < 0 || digest_of_file(fd, &hash, &size) < 0)
		return err_set(e, errno, "cannot read %s", path);
	json_put(job, key, json_text(hash.hex));
	return 0;
}

int own_guest_prepare(struct job_guest *guest, struct err *e)
{
	const struct job_profile *p = guest->profile;
	const struct slot *slot = guest->slot;

	if (image_open(&guest->image, slot, p->image, p->image_sha256, e) < 0 ||
	    note_hash(slot->job, "kernel_sha256", p->kernel, e) < 0 ||
	    note_hash(slot->job, "initrd_sha256", p->initrd, e) < 0 ||
	    image_make_overlay(&guest->image, slot, p->image, e) < 0)
		return -1;
	return job_tap_create(slot, p->bridge, e);
}

int own_guest_check_end(const struct job_guest *guest, struct err *e)
{
	return image_check_unchanged(&guest->image, guest->profile->image, e);
}

int own_guest_clean(struct job_guest *guest, struct err *e)
{
	return job_tap_remove(guest->slot, e);
}
