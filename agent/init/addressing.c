#include "agent/init/addressing.h"

#include <arpa/inet.h>

#include "core/mem.h"
#include "core/text.h"

static uint32_t number_of(const struct ip *ip)
{
	uint32_t wire;

	memcpy(&wire, ip->bytes, sizeof(wire));
	return ntohl(wire);
}

static void take(struct surveyed_nic *nic, const struct ip *ip)
{
	APPEND(nic->taken, nic->taken_count, (struct ip_range){ *ip, *ip });
}

static void take_all(struct surveyed_nic *nic, const struct ip_list *ips)
{
	for (size_t i = 0; i < ips->count; i++)
		take(nic, &ips->items[i]);
}

/* The addresses of this guest's other NICs, of every other section, and of the jobs' guests. */
static int take_configured(struct surveyed_nic *nic, const struct survey *survey,
			   const struct config *config, struct err *e)
{
	for (size_t i = 0; i < survey->nic_count; i++)
		take_all(nic, &survey->nics[i].ips);
	for (size_t i = 0; i < config->guest_count; i++) {
		scoped_spec struct spec spec;

		spec_init(&spec);
		if (text_equal(config->guests[i].name, survey->title))
			continue;
		if (config_apply(config, config->guests[i].name, &spec, e) < 0)
			return -1;
		take_all(nic, &spec.ips);
		for (size_t k = 0; k < spec.nic_count; k++)
			take_all(nic, &spec.nics[k].ips);
	}
	for (size_t i = 0; i < config->job_count; i++) {
		const struct job_profile *profile = &config->jobs[i].profile;

		for (size_t k = 0; k < job_profile_guest_count(profile); k++) {
			scoped_free char *text = job_profile_ip(profile, k);
			struct ip ip;

			if (text && ip_try(text, &ip))
				take(nic, &ip);
		}
	}
	return 0;
}

static const struct ip_range *range_with(const struct surveyed_nic *nic, uint32_t number)
{
	for (const struct ip_range *r = nic->taken; r < nic->taken + nic->taken_count; r++) {
		if (r->first.family == IP_V4 && number_of(&r->first) <= number &&
		    number <= number_of(&r->last))
			return r;
	}
	return NULL;
}

/* From the top of the network, since people and jobs count from the bottom. */
static bool find_free_address(const struct surveyed_nic *nic, struct ip *ip)
{
	const int64_t base = number_of(&nic->subnet.base);
	const int64_t size = INT64_C(1) << (prefix_max_len(IP_V4) - nic->subnet.len);

	for (int64_t number = base + size - 2; number > base;) {
		const struct ip_range *range = range_with(nic, (uint32_t)number);
		const uint32_t wire = htonl((uint32_t)number);

		if (!range) {
			*ip = (struct ip){ IP_V4 };
			memcpy(ip->bytes, &wire, sizeof(wire));
			return true;
		}
		number = (int64_t)number_of(&range->first) - 1;
	}
	return false;
}

static int pick_address(struct survey *survey, struct surveyed_nic *nic,
			const struct config *config, struct err *e)
{
	struct ip ip;

	if (nic->has_uplink)
		return err_usage(e,
				 "%s leads to your LAN, where init cannot know which address is "
				 "free; give --ip ADDRESS, or use a bridge with no uplink",
				 nic->network);
	take(nic, &nic->host.ip);
	if (take_configured(nic, survey, config, e) < 0)
		return -1;
	if (!find_free_address(nic, &ip) || !survey_add_address(nic, ip_format(&ip).text))
		return err_usage(e, "%s has no address that is sure to be free; give --ip ADDRESS",
				 nic->network);
	names_format(&survey->warnings,
		     "it is given %s, which no section and no job has; if another guest on %s has "
		     "it, give --ip",
		     ip_format(&ip).text, nic->network);
	return 0;
}

static bool is_stated_as(const struct found_ip *found, const struct ip *ip)
{
	return found->certainty == CERTAINTY_STATED && ip_equal(&found->ip, ip);
}

/* Whether the guest is told by others than the gateway to send everything to the host. */
static bool is_led_to_host(const struct surveyed_nic *nic)
{
	return is_stated_as(&nic->router, &nic->host.ip) &&
	       is_stated_as(&nic->resolvers[0], &nic->host.ip);
}

static int check_gateway(struct survey *survey, const struct surveyed_nic *nic,
			 enum policy_mode mode, struct err *e)
{
	const struct address_text host = ip_format(&nic->host.ip);

	if (!nic->host.certainty)
		return err_usage(e,
				 "mode %s needs an address of the host on %s; add one, as with 'ip "
				 "address add 198.18.0.1/24 dev BRIDGE'",
				 policy_mode_name(mode), nic->network);
	if (!ip_equal(&nic->host.ip, &survey->nics[0].host.ip))
		return err_usage(e, "mode %s has one gateway, so put all NICs on %s",
				 policy_mode_name(mode), survey->nics[0].network);
	for (const struct ip *ip = nic->ips.items; ip < nic->ips.items + nic->ips.count; ip++) {
		if (ip->family == IP_V4 &&
		    (!prefix_contains(&nic->subnet, ip) || ip_equal(ip, &nic->host.ip)))
			return err_usage(e,
					 "the guest needs an address beside the host's %s in %s, "
					 "but has %s",
					 host.text, prefix_format(&nic->subnet).text,
					 ip_format(ip).text);
	}
	if (nic->is_static && !is_led_to_host(nic))
		names_format(&survey->warnings,
			     "its address is static, so set its gateway and its nameserver to %s",
			     host.text);
	return 0;
}

static int decide_with_gateway(struct survey *survey, enum policy_mode mode,
			       const struct config *config, struct err *e)
{
	bool keeps_server = true;

	for (size_t i = 0; i < survey->nic_count; i++) {
		const struct surveyed_nic *nic = &survey->nics[i];

		if (check_gateway(survey, nic, mode, e) < 0)
			return -1;
		if (nic->dhcp.certainty != CERTAINTY_STATED || !is_led_to_host(nic))
			keeps_server = false;
	}
	/* libvirt's server knows which addresses are free, and already names the gateway's. */
	if (keeps_server)
		return 0;
	for (size_t i = 0; i < survey->nic_count; i++) {
		struct surveyed_nic *nic = &survey->nics[i];

		nic->dhcp.certainty = CERTAINTY_UNKNOWN;
		if (!ip_list_has_family(&nic->ips, IP_V4) &&
		    pick_address(survey, nic, config, e) < 0)
			return -1;
	}
	return 0;
}

static bool has_own(const struct surveyed_nic *nic, const struct found_ip *found)
{
	return found->certainty && ip_list_has(&nic->ips, &found->ip);
}

static int decide_without_gateway(struct survey *survey, enum policy_mode mode, struct err *e)
{
	bool has_router = false;
	bool has_resolver = false;

	for (size_t i = 0; i < survey->nic_count; i++) {
		struct surveyed_nic *nic = &survey->nics[i];

		if (nic->is_static)
			nic->dhcp.certainty = CERTAINTY_UNKNOWN;
		if (has_own(nic, &nic->router) || has_own(nic, &nic->dhcp))
			return err_usage(
				e,
				"the guest's address on %s is the address of its router or its "
				"DHCP server; give another",
				nic->network);
		has_router |= nic->router.certainty != CERTAINTY_UNKNOWN;
		has_resolver |= nic->resolvers[0].certainty != CERTAINTY_UNKNOWN;
		if (nic->dhcp.certainty || ip_list_has_family(&nic->ips, IP_V4))
			continue;
		if (mode == MODE_INTERNET && i == 0)
			return err_usage(e,
					 "nothing says how the guest gets an address on %s; give "
					 "--dhcp SERVER, or --ip ADDRESS",
					 nic->network);
		names_format(
			&survey->warnings,
			"nothing says how it gets an address on %s, so DHCP stays closed there "
			"and forged addresses are not noticed",
			nic->network);
	}
	if (mode == MODE_INTERNET && !has_router)
		return err_usage(e,
				 "%s has no router that init can find; give --router ADDRESS, or "
				 "take --mode controlled, which needs none",
				 survey->nics[0].network);
	if (mode == MODE_INTERNET && !has_resolver)
		return err_usage(e,
				 "%s has no resolver that init can find; give --resolver ADDRESS",
				 survey->nics[0].network);
	return 0;
}

static bool can_be_a_hosts(const struct surveyed_nic *nic, const struct ip *ip)
{
	const uint8_t first_multicast = 224;
	const uint8_t point_to_point_len = 31;

	if (ip->bytes[0] == 0 || ip->bytes[0] == IN_LOOPBACKNET || ip->bytes[0] >= first_multicast)
		return false;
	if (!nic->host.certainty || nic->subnet.len >= point_to_point_len)
		return true;
	const uint32_t base = number_of(&nic->subnet.base);

	return number_of(ip) != base && number_of(ip) != (base | UINT32_MAX >> nic->subnet.len);
}

int addressing_set_ip(struct survey *survey, enum policy_mode mode, const struct ip *ip,
		      const struct config *config, struct err *e)
{
	struct surveyed_nic *nic = &survey->nics[0];
	const struct address_text text = ip_format(ip);
	const struct ip_list found = nic->ips;

	if (!can_be_a_hosts(nic, ip))
		return err_usage(e, "--ip: no guest can have the address %s", text.text);
	nic->ips.count = 0;
	if (take_configured(nic, survey, config, e) < 0)
		return -1;
	survey_add_address(nic, text.text);
	for (const struct ip *other = found.items; other < found.items + found.count; other++) {
		if (other->family == IP_V6)
			survey_add_address(nic, ip_format(other).text);
	}
	if (ip_list_has(&found, ip))
		return 0;
	if (range_with(nic, number_of(ip)))
		names_format(&survey->warnings,
			     "another guest may have %s too, by its section or from libvirt's DHCP "
			     "server",
			     text.text);
	if (nic->host.certainty && !prefix_contains(&nic->subnet, ip))
		names_format(&survey->warnings, "%s is outside %s, which the host has on %s",
			     text.text, prefix_format(&nic->subnet).text, nic->network);
	/* No other server knows of this address, so the gateway leases it if there is one. */
	if (policy_mode_has_gateway(mode))
		nic->dhcp.certainty = CERTAINTY_UNKNOWN;
	else if (nic->dhcp.certainty)
		names_format(
			&survey->warnings,
			"any address but %s counts as forged, so set that one in the guest, or "
			"reserve it at its DHCP server",
			text.text);
	return 0;
}

int addressing_decide(struct survey *survey, enum policy_mode mode, const struct config *config,
		      struct err *e)
{
	for (size_t i = 0; i < survey->nic_count; i++) {
		if (ip_list_has_family(&survey->nics[i].ips, IP_V6))
			names_format(&survey->warnings,
				     "it has an IPv6 address on %s, but the policy drops all IPv6",
				     survey->nics[i].network);
	}
	if (policy_mode_has_gateway(mode))
		return decide_with_gateway(survey, mode, config, e);
	return decide_without_gateway(survey, mode, e);
}
