/*
 * What one run is asked to do. Flags and configuration keys are the same settings and go through
 * the same table: --ring-size is ring_size. Errors have STATUS_USAGE.
 */
#pragma once

#include <stdbool.h>

#include "core/address.h"
#include "core/config/guest.h"
#include "core/config/settings.h"
#include "core/name.h"

#define SPEC_NICS_MAX 32
#define SPEC_PORTS_MAX 8
#define SPEC_IPS_MAX 8
#define SPEC_FILTER_MAX 2048
#define INTERFACE_NAME_SIZE 16

#define SPEC_MIN_FREE_AUTO UINT64_MAX

struct ip_list {
	struct ip items[SPEC_IPS_MAX];
	size_t count;
};

struct nic_spec {
	char name[INTERFACE_NAME_SIZE];
	bool has_mac;
	struct mac mac;
	struct ip_list ips;
	bool ip_from_dhcp;                /* it then has a MAC, and ips has no IPv4 address */
	char bridge[INTERFACE_NAME_SIZE]; /* that its tap will join; "none"; or "" if unknown */
	bool repeats_mac;                 /* an earlier NIC of the run had it, and was unplugged */
};

/* "IF[,mac=MAC][,ip=ADDR]...", as the setting "interface" has it. The caller frees the text. */
must_check int nic_spec_parse(const char *text, struct nic_spec *nic, struct err *e);
char *nic_spec_format(const struct nic_spec *nic);

/* What happens to the guest's network while evidence is being discarded. */
enum on_full {
	ON_FULL_CUT,
	ON_FULL_CONTINUE,
};

enum capture {
	CAPTURE_AUTO,
	CAPTURE_INLINE,
	CAPTURE_PASSIVE,
};

/* Durations are nanoseconds and sizes are bytes. 0 means off, where a setting can be off. */
struct spec {
	char name[NAME_LEN_MAX + 1];
	struct nic_spec nics[SPEC_NICS_MAX];
	size_t nic_count;
	struct ip_list ips; /* these two are from "ip"; spec_finish hands them to the first NIC */
	bool ip_from_dhcp;
	struct names serials;
	json_t *labels;
	json_t *first_labels; /* those that the run began with; NULL while they are the same */
	char *policy;         /* NULL to only observe */
	bool observes;        /* "policy = none" was said in so many words */
	char *netns;
	char *on_deadline;
	char *on_sealed;
	enum on_full on_full;
	enum capture capture;
	char *filter;
	uint64_t snaplen;
	int64_t timeout;
	int64_t wait;
	int64_t grace;
	int64_t kill_after;
	uint64_t ring_size;
	uint64_t segment_size;
	int64_t segment_time;
	uint64_t max_packets;
	uint64_t max_serial;
	uint64_t min_free;
	uint64_t max_disk; /* 0 for the default share, UINT64_MAX for off */
	uint64_t rollover_size;
	int64_t rollover_time;

	json_t *applied; /* each { key, value, base } so far: replaying them gives this spec */
	struct guest_description guest;
	json_t *job;      /* the manifest's, if a job owns the run; or NULL */
	char *saved_as;   /* NULL, or the file that systemd's supervisor is started from */
	int64_t saved_at; /* steady */
};

extern const struct setting spec_settings[];

void spec_init(struct spec *spec);
void spec_free(struct spec *spec);
#define scoped_spec __attribute__((cleanup(spec_free)))

/* Takes '-' for '_'. NULL if there is no such setting. */
const struct setting *spec_find(const char *key);

must_check int spec_set(struct spec *spec, const struct setting *setting, const char *value,
			const char *base, struct err *e);

/* Forgets the values of a list, so that flags can replace the configuration's. */
void spec_clear(struct spec *spec, const struct setting *setting);

/* For a manifest: its labels, and those of its guest that they leave room for. */
json_t *spec_all_labels(const struct spec *spec);

/* Takes over the labels of a run that has begun, and has a replay of applied give them too. */
void spec_replace_labels(struct spec *spec, json_t *labels);

/* Has a replay of applied give this NIC too, in place of any with its MAC. */
void spec_remember_nic(struct spec *spec, const struct nic_spec *nic);

/* Has it give no NIC on that link. Returns whether it would have. */
bool spec_forget_nic(struct spec *spec, const char *link);

/* min_free, for a disk of that size. */
uint64_t spec_floor(const struct spec *spec, uint64_t disk_size);

/* Checks the settings against each other, once all are in. */
must_check int spec_finish(struct spec *spec, struct err *e);

static inline bool ip_list_has(const struct ip_list *list, const struct ip *ip)
{
	for (size_t i = 0; i < list->count; i++) {
		if (ip_equal(&list->items[i], ip))
			return true;
	}
	return false;
}

static inline bool ip_list_has_family(const struct ip_list *list, enum ip_family family)
{
	for (size_t i = 0; i < list->count; i++) {
		if (list->items[i].family == family)
			return true;
	}
	return false;
}

static inline bool nic_spec_learns_address(const struct nic_spec *nic, enum ip_family family)
{
	return nic->ip_from_dhcp && family == IP_V4;
}

/* Whether it has an address of the family to be held to, given or learned. */
static inline bool nic_spec_has_address(const struct nic_spec *nic, enum ip_family family)
{
	return nic_spec_learns_address(nic, family) || ip_list_has_family(&nic->ips, family);
}

/* Whether it was given any ip= at all. */
static inline bool nic_spec_has_ip(const struct nic_spec *nic)
{
	return nic->ips.count || nic->ip_from_dhcp;
}
