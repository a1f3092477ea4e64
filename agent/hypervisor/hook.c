#include "agent/hypervisor/hook.h"

#include <ctype.h>
#include <unistd.h>

#include "agent/host/closed_tap.h"
#include "agent/supervisor/client.h"
#include "agent/supervisor/launch.h"
#include "agent/supervisor/recover.h"
#include "core/config/ini.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

/* An empty policy isolates. */
#define ISOLATING_POLICY "/dev/null"
/* Proxmox gives up on a VM's lock after 10 s. A supervisor that takes longer still seals. */
#define SEAL_TIMEOUT (7 * SECOND)

void hook_name_of(const char *title, char name[NAME_LEN_MAX + 1])
{
	char kept[NAME_LEN_MAX - 8];

	if (name_is_valid(title)) {
		text_put(name, NAME_LEN_MAX + 1, "%s", title);
		return;
	}
	TEXT_PUT(kept, "%s", title);
	for (char *at = kept; *at; at++) {
		if (!isalnum((unsigned char)*at))
			*at = at == kept ? 'x' : '_';
	}
	/* The hash keeps "a b" and "a+b" apart. */
	text_put(name, NAME_LEN_MAX + 1, "%s-%.8s", *kept ? kept : "x",
		 digest_of(title, strlen(title)).hex);
}

static int set(struct spec *spec, const char *key, const char *value, struct err *e)
{
	return spec_set(spec, spec_find(key), value, NULL, e);
}

int hook_begin(struct hook *hook, const struct config *config, const char *hypervisor,
	       const char *title, struct err *e)
{
	struct spec *spec = &hook->spec;

	spec_init(spec);
	spec_init(&hook->configured);
	hook->overruled = (struct names){ 0 };
	hook_name_of(title, spec->name);
	spec->guest.hypervisor = text_copy(hypervisor);
	spec->guest.name = text_copy(title);
	if (config_apply(config, title, spec, e) < 0 ||
	    config_apply(config, title, &hook->configured, e) < 0)
		return -1;
	/* The hypervisor knows which links there are. */
	spec_clear(spec, spec_find("interface"));
	if (spec->netns)
		return err_usage(e,
				 "netns is set for %s, but its taps are the hypervisor's; keep "
				 "netns out of [record] and of its section",
				 title);
	/* A policy in [record] is not enough: nobody has looked at this guest. */
	if (config_guest(config, title) && (spec->policy || spec->observes))
		return 0;
	log_line("%s has no %s in %s, so it is isolated", title,
		 config_guest(config, title) ? "policy" : "[guest] section", config->path);
	return set(spec, "policy", ISOLATING_POLICY, e);
}

int hook_need_grace(struct hook *hook, unsigned int seconds, struct err *e)
{
	scoped_free char *text = text_format("%us", seconds);

	return hook->spec.grace >= seconds * SECOND ? 0 : set(&hook->spec, "grace", text, e);
}

void hook_free(struct hook *hook)
{
	spec_free(&hook->spec);
	spec_free(&hook->configured);
	names_free(&hook->overruled);
}

/* Only the addresses of the result count, and it has none if the configuration gives none. */
static struct nic_spec configured_nic(const struct hook *hook, const char *link, const char *mac)
{
	for (size_t i = 0; i < hook->configured.nic_count; i++) {
		const struct nic_spec *nic = &hook->configured.nics[i];
		const bool same_mac = mac && nic->has_mac &&
				      strcasecmp(mac, mac_format(&nic->mac, ':').text) == 0;

		if (nic_spec_has_ip(nic) && (same_mac || text_equal(nic->name, link)))
			return *nic;
	}
	if (hook->spec.nic_count)
		return (struct nic_spec){ 0 };
	return (struct nic_spec){ .ips = hook->spec.ips, .ip_from_dhcp = hook->spec.ip_from_dhcp };
}

static void add_option(char **text, const char *key, const char *value)
{
	scoped_free char *before = *text;

	*text = value ? text_format("%s,%s=%s", before, key, value) : text_copy(before);
}

static bool has_address(const struct ip_list *list, const char *text)
{
	struct ip ip;

	return ip_try(text, &ip) && ip_list_has(list, &ip);
}

int hook_add_nic(struct hook *hook, const char *link, const char *mac, const char *bridge,
		 const struct names *hints, struct err *e)
{
	const struct nic_spec configured = configured_nic(hook, link, mac);
	scoped_free char *text = text_copy(link);

	add_option(&text, "mac", mac);
	add_option(&text, "bridge", bridge && strlen(bridge) < INTERFACE_NAME_SIZE ? bridge : NULL);
	if (configured.ip_from_dhcp)
		add_option(&text, "ip", "dhcp");
	for (size_t i = 0; i < configured.ips.count; i++)
		add_option(&text, "ip", ip_format(&configured.ips.items[i]).text);
	for (size_t i = 0; i < hints->count; i++) {
		if (!nic_spec_has_ip(&configured))
			add_option(&text, "ip", hints->items[i]);
		else if (!has_address(&configured.ips, hints->items[i]))
			names_add(&hook->overruled, hints->items[i]);
	}
	return set(&hook->spec, "interface", text, e);
}

int hook_add_serial(struct hook *hook, const char *path, struct err *e)
{
	return names_has(&hook->spec.serials, path) ? 0 : set(&hook->spec, "serial", path, e);
}

int hook_add_tapless_nic(struct hook *hook, const char *device, const char *remedy, struct err *e)
{
	guest_add_channel(&hook->spec.guest, CHANNEL_NIC_WITHOUT_TAP, device);
	if (hook->spec.observes)
		return 0;
	return err_set(e, 0,
		       "%s will never have a tap, so it can be neither contained nor recorded; %s",
		       device, remedy);
}

void hook_set_definition(struct hook *hook, const char *file, const char *text)
{
	hook->spec.guest.definition = text_copy(file);
	/* It is saved as JSON for a supervisor that systemd starts. */
	hook->spec.guest.definition_text = text_is_utf8(text) ? text_copy(text) : text_escape(text);
}

static void add_fingerprint(struct spec *spec)
{
	size_t len = 0;
	scoped_free char *policy = spec->policy ? ini_read(spec->policy, &len, ERR_IGNORED) : NULL;
	scoped_json json_t *all = json_build("[O s s]", spec->applied, spec->guest.definition_text,
					     digest_of(policy, policy ? len : 0).hex);
	scoped_free char *text = json_line(all);

	spec->guest.fingerprint = text_copy(digest_of(text, strlen(text)).hex);
}

static int seal_live(const struct spool *spool, const char *name, int64_t timeout, struct err *e)
{
	struct outcome outcome = { 0 };
	const int result = client_stop(spool, name, timeout, &outcome, e);

	if (result == 0 && outcome.path)
		log_line("sealed %s (%s)", outcome.path, completeness_name(outcome.completeness));
	free(outcome.path);
	return result;
}

int hook_arm(struct hook *hook, const struct spool *spool, struct err *e)
{
	struct spec *spec = &hook->spec;

	if (spec_finish(spec, e) < 0)
		return -1;
	add_fingerprint(spec);
	if (client_is_live(spool, spec->name)) {
		json_t *request = json_build("{ss ss s{so so}}", "op", "rearm", "fingerprint",
					     spec->guest.fingerprint, "caller", "pid",
					     json_count(spec->guest.caller_pid), "start",
					     json_count(spec->guest.caller_start));
		scoped_json json_t *reply =
			client_ask(spool, spec->name, request, -1, NULL, CLIENT_TIMEOUT, e);

		if (json_get_flag(reply, "kept"))
			return 0;
		if (seal_live(spool, spec->name, CLIENT_TIMEOUT, e) < 0)
			return -1;
	}
	if (launch_detached(spool, spec, e) == 0)
		return 0;
	spool_note_start(spool, spec->name, false);
	return -1;
}

int hook_seal(const struct spool *spool, const char *name, struct err *e)
{
	scoped_free char *folder = spool_run_path(spool, name);
	scoped_free char *evidence = spool_bundle_path(spool, name, ".");
	scoped_tap_handles struct tap_handles handles = { .nft = -1 };

	if (client_is_live(spool, name) && seal_live(spool, name, SEAL_TIMEOUT, e) < 0)
		return -1;
	if (access(folder, F_OK) == 0 &&
	    recover_guest(spool, name, RECOVER_GUEST_STOPPED, NULL, e) < 0)
		return -1;
	/* A guest that was never ours has no evidence, and is not worth a look at nftables. */
	if (access(evidence, F_OK) < 0)
		return 0;
	/* The run may have ended first, as at a deadline, and closed taps that are gone now. */
	return tap_handles_open(&handles, e) < 0 ? -1 : closed_tap_sweep(&handles, false, NULL, e);
}
