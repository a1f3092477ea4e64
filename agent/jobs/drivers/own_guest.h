/* What QEMU and libvirt share: a guest that the job makes from an image, and throws away. */
#pragma once

#include "agent/jobs/drivers/driver.h"

/* Checks the image, and makes the overlay and the tap. */
must_check int own_guest_prepare(struct job_guest *guest, struct err *e);

/* For a guest that has stopped by itself: returns 0, or -1 if its image did not stay as it was. */
must_check int own_guest_check_end(const struct job_guest *guest, struct err *e);

must_check int own_guest_clean(struct job_guest *guest, struct err *e);
