/* Proxmox VE's hookscript contract, for VMs and containers. A phase may repeat or come alone. */
#pragma once

#include "agent/hypervisor/hook.h"
#include "core/config/config.h"
#include "evidence/spool.h"

/* Only an error in pre-start stops a guest. config_error, if not NULL, is why config is empty. */
must_check int proxmox_hook(const struct config *config, const struct err *config_error,
			    const struct spool *spool, const char *vmid, const char *phase,
			    struct err *e);

/* The run that pre-start would arm. Free hook either way, after zeroing it first. */
must_check int proxmox_describe(struct hook *hook, const struct config *config, const char *vmid,
				struct err *e);

char *proxmox_config_folder(const struct config *config);

/* A VM's whole file, or NULL. The caller frees it. */
char *proxmox_read_vm(const struct config *config, const char *vmid, struct err *e);

#define PROXMOX_NICS 32

/*
 * The live keys of a VM or a container, as proxmox_config_parse gives them. NULL with e set, whose
 * code is 0 if there is no such guest.
 */
json_t *proxmox_read_keys(const struct config *config, const char *vmid, bool *is_container,
			  struct err *e);

bool proxmox_vm_is_running(const struct config *config, const char *vmid);

/* What doctor wants to know of a guest, beyond its run. */
struct proxmox_facts {
	char *hookscript;       /* as configured, or "" */
	struct names unhooking; /* what would take it away, as in "a rollback to 'clean'" */
	struct names nameservers;
	struct names gateways;
	bool uses_dhcp; /* for IPv4, on some NIC */
	bool running;
};

must_check int proxmox_read_facts(const struct config *config, const char *vmid,
				  struct proxmox_facts *facts, struct err *e);
void proxmox_facts_free(struct proxmox_facts *facts);
#define scoped_proxmox_facts __attribute__((cleanup(proxmox_facts_free)))
