/* The hookscript contract of Proxmox VE, for VMs and containers. Every phase may repeat, or come
 * alone. */
#pragma once

#include "core/config.h"
#include "evidence/spool.h"

/* Only an error in pre-start stops a guest. config_error, if not NULL, is why config is empty. */
must_check int proxmox_hook(const struct config *config, const struct err *config_error,
			    const struct spool *spool, const char *vmid, const char *phase,
			    struct err *e);
