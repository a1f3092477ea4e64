/*
 * The contract of libvirt's qemu hook. It is called for every domain, with the XML on stdin. It
 * prints nothing on stdout, which would replace the XML, and never calls libvirt, which is waiting.
 */
#pragma once

#include "core/config.h"
#include "evidence/spool.h"

/*
 * Only "start" can fail, since a failure at "started" or "reconnect" kills a running guest.
 * config_error, if not NULL, is why config is empty.
 */
must_check int libvirt_hook(const struct config *config, const struct err *config_error,
			    const struct spool *spool, const char *domain, const char *operation,
			    struct err *e);
