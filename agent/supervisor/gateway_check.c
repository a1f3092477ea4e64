#include "agent/supervisor/gateway_check.h"

#include "agent/host/netns.h"
#include "core/mem.h"
#include "core/process/helper_user.h"
#include "core/text.h"
#include "firewall/compile/compile_catch.h"
#include "firewall/host_prefixes.h"
#include "gateway/shared/given_addresses.h"
#include "gateway/simulate/site_files.h"
#include "gateway/tls/trust.h"

int gateway_address_is_here(const struct policy *policy, struct err *e)
{
	const struct prefix listen = prefix_single(&policy->gateway);
	scoped_prefixes struct prefixes host = { 0 };

	if (host_prefixes(&host, e) < 0)
		return -1;
	for (size_t i = 0; i < host.count; i++) {
		if (prefix_compare(&host.items[i], &listen) == 0)
			return 1;
	}
	return 0;
}

/* The host's prefixes are sorted with the longest first. */
int gateway_find_lease(const struct policy *policy, const struct nic_spec *nic,
		       struct gateway_lease *lease, struct err *e)
{
	scoped_prefixes struct prefixes host = { 0 };

	*lease = (struct gateway_lease){ nic->has_mac, nic->mac };
	for (size_t i = nic->ips.count; i-- > 0;) {
		if (nic->ips.items[i].family == IP_V4)
			lease->address = nic->ips.items[i];
	}
	if (host_prefixes(&host, e) < 0)
		return -1;
	for (const struct prefix *p = host.items; p < host.items + host.count; p++) {
		if (p->len < prefix_max_len(IP_V4) && prefix_contains(p, &policy->gateway) &&
		    prefix_contains(p, &lease->address)) {
			lease->subnet_len = p->len;
			return 0;
		}
	}
	return err_usage(e,
			 "the gateway cannot lease %s to %s, since its own address %s is in no "
			 "network with that; give the guest an address beside the gateway's",
			 ip_format(&lease->address).text, nic->name,
			 ip_format(&policy->gateway).text);
}

/* A NIC with no address could claim another guest's, and use that one's gateway. */
static int check_address(const struct policy *policy, const struct nic_spec *nic, struct err *e)
{
	if (nic_spec_has_address(nic, policy->gateway.family))
		return 0;
	return err_usage(e,
			 "mode = %s needs the guest's IPv%c address on %s; add ip=ADDRESS "
			 "to that interface, or ip = ADDRESS to its [guest] section",
			 policy_mode_name(policy->mode),
			 policy->gateway.family == IP_V4 ? '4' : '6', nic->name);
}

int gateway_check_nic(const struct policy *policy, const struct nic_spec *nic, struct err *e)
{
	struct gateway_lease lease;

	if (check_address(policy, nic, e) < 0)
		return -1;
	return policy_leases(policy) ? gateway_find_lease(policy, nic, &lease, e) : 0;
}

static int is_at_home(const struct policy *policy, struct err *e)
{
	WITH_HOME_NETNS(true);

	return gateway_address_is_here(policy, e);
}

static int check_listen(const struct policy *policy, const struct spec *spec, struct err *e)
{
	const struct address_text address = ip_format(&policy->gateway);
	/* Connections are caught where the tap is, and cannot be handed to another namespace. */
	const bool catches = catch_is_needed(policy);
	int found = gateway_address_is_here(policy, e);

	if (found == 0 && !catches)
		found = is_at_home(policy, e);
	if (found != 0)
		return found < 0 ? -1 : 0;
	return err_usage(e,
			 "the gateway's address %s is not %s; add it with 'ip "
			 "address add %s/%u dev BRIDGE', or change listen in [gateway]",
			 address.text,
			 spec->netns && catches ? "in the guest's network namespace"
						: "on this host",
			 address.text, policy->gateway.family == IP_V4 ? 24 : 64);
}

/* The guest would look for such an address on its link, or be kept from it as the host's. */
static int check_made_up_range(const struct policy *policy, struct err *e)
{
	scoped_prefixes struct prefixes host = { 0 };

	if (!given_are_made_up(policy))
		return 0;
	if (host_prefixes(&host, e) < 0)
		return -1;
	for (const struct prefix *p = host.items; p < host.items + host.count; p++) {
		if (prefix_contains(p, &policy->gateway) &&
		    (prefix_contains(p, &made_up_range.base) ||
		     prefix_contains(&made_up_range, &p->base)))
			return err_usage(
				e,
				"the gateway gives names addresses in %s, which overlaps its own "
				"network %s; give the bridge a smaller or another one",
				prefix_format(&made_up_range).text, prefix_format(p).text);
	}
	return 0;
}

int gateway_check(const struct policy *policy, const struct spec *spec, struct err *e)
{
	if (policy->gateway.family == IP_V6 && !policy->ipv6)
		return err_usage(e, "listen = %s needs ipv6 = on",
				 ip_format(&policy->gateway).text);
	for (size_t i = 0; i < spec->nic_count; i++) {
		if (check_address(policy, &spec->nics[i], e) < 0)
			return -1;
	}
	if (!helper_users_exist())
		return err_set(e, 0,
			       "mode = %s gives its gateway a user id from %u up, and this "
			       "user namespace has none; run tapwitness outside the container",
			       policy_mode_name(policy->mode), HELPER_USER_FIRST);
	if (check_listen(policy, spec, e) < 0)
		return -1;
	for (size_t i = 0; i < spec->nic_count; i++) {
		if (gateway_check_nic(policy, &spec->nics[i], e) < 0)
			return -1;
	}
	return check_made_up_range(policy, e);
}

int gateway_check_files(const struct policy *policy, struct err *e)
{
	const struct gateway_settings *settings = &policy->gateway_settings;
	scoped_fd int pack = settings->files ? site_files_pack(settings->files, e) : -1;

	if (settings->files && pack < 0)
		return -1;
	scoped_free char *pem = settings->upstream_ca_file
					? tls_trust_read_file(settings->upstream_ca_file, e)
					: NULL;

	return settings->upstream_ca_file && !pem ? -1 : 0;
}

static const char *files_of(const struct policy *policy)
{
	return policy->gateway_settings.files ? policy->gateway_settings.files : "";
}

int gateway_check_reload(const struct policy *old, const struct policy *new, struct err *e)
{
	scoped_free char *before = names_join(&old->gateway_settings.upstreams);
	scoped_free char *after = names_join(&new->gateway_settings.upstreams);

	if (old->mode != new->mode)
		return err_usage(e, "a run cannot change to mode = %s; start a new one",
				 policy_mode_name(new->mode));
	if (!ip_equal(&old->gateway, &new->gateway) || !text_equal(before, after))
		return err_usage(e,
				 "listen and upstream cannot change during a run; start a new one");
	if (policy_is_transparent(old) != policy_is_transparent(new) ||
	    policy_leases(old) != policy_leases(new) || !text_equal(files_of(old), files_of(new)))
		return err_usage(e, "transparent, dhcp and files in [gateway] cannot change during "
				    "a run; start a new one");
	return 0;
}

/* The rules keep a caught frame from other ports in the bridge's own hooks, which a switch skips.
 */
int gateway_check_links(const struct policy *policy, const struct inputs *inputs, struct err *e)
{
	if (!catch_is_needed(policy))
		return 0;
	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		const struct link *tap = &inputs->nics[i].link;
		struct link master;
		const int found = tap->index && tap->master
					  ? links_query(&inputs->links, tap->master, "", &master, e)
					  : 0;

		if (found < 0)
			return -1;
		if (found && text_equal(master.kind, "openvswitch"))
			return err_usage(
				e,
				"%s is a port of Open vSwitch, where the gateway can be neither "
				"transparent nor a DHCP server; use a Linux bridge",
				tap->name);
	}
	return 0;
}
