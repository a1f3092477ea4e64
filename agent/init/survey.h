/* What a hypervisor's files and the host's links say of a guest's IPv4 network. Nothing is sent. */
#pragma once

#include "core/config/config.h"
#include "core/prefix.h"

#define SURVEY_RESOLVERS_MAX 3

enum certainty {
	CERTAINTY_UNKNOWN,
	CERTAINTY_GUESSED,
	CERTAINTY_STATED,
};

struct found_ip {
	enum certainty certainty;
	struct ip ip;
	const char *reason; /* for a guess: a static phrase such as "the host's own router" */
};

struct ip_range {
	struct ip first;
	struct ip last;
};

struct surveyed_nic {
	char link[INTERFACE_NAME_SIZE]; /* for its "interface" line */
	bool has_mac;
	struct mac mac;
	char network[128];  /* for people, as in "the bridge vmbr0" */
	struct ip_list ips; /* the guest's own or reserved for it, of either family */
	bool is_static;     /* it asks no DHCP server */
	struct found_ip router;
	struct found_ip dhcp;
	struct found_ip resolvers[SURVEY_RESOLVERS_MAX];
	struct found_ip host; /* the host's address on this link, in subnet */
	struct prefix subnet;
	bool is_served_by_libvirt; /* so a server that its network lacks is not there */
	bool has_uplink;        /* it has the host's default route, or a port that is no guest's */
	struct ip_range *taken; /* what libvirt's DHCP server may give to others */
	size_t taken_count;
};

struct survey {
	const char *title; /* the domain's name, or the VMID */
	struct surveyed_nic nics[SPEC_NICS_MAX];
	size_t nic_count;
	struct names warnings; /* whole sentences for the operator */
};

/* Each returns 1, 0 if that hypervisor has no such guest, or -1. survey starts with only a title.
 */
must_check int survey_libvirt(struct survey *survey, const struct config *config, struct err *e);
must_check int survey_proxmox(struct survey *survey, const struct config *config, struct err *e);

/* The next NIC, or NULL with e set. mac is NULL or "" if the definition has none. */
struct surveyed_nic *survey_add_nic(struct survey *survey, const char *link, const char *mac,
				    struct err *e);

/* Takes "ADDRESS[/LEN]" as one of the guest's own. Returns false for anything else, such as "dhcp".
 */
bool survey_add_address(struct surveyed_nic *nic, const char *text);

/* Makes an IPv4 address a stated one. Returns false for any other text, and for NULL. */
bool survey_state(struct found_ip *found, const char *text);

void survey_free(struct survey *survey);
#define scoped_survey __attribute__((cleanup(survey_free)))
