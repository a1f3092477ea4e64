#include "agent/doctor/tables.h"

#include <fcntl.h>
#include <net/if.h>

#include "capture/host/link.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "firewall/kernel/foreign_tables.h"

#define PINHOLES_TRIED 200
/* Between the ephemeral ports that are tried. Each try reads the sets that it meets. */
#define PORT_STEP 64U
#define CHAIN_NAME_SIZE 600

static bool is_switched_on(const char *setting)
{
	scoped_free char *path = text_format("/proc/sys/net/%s", setting);
	scoped_free char *text = io_slurp_at(AT_FDCWD, path, 64, NULL);

	return text && *text == '1';
}

static bool is_host(const struct prefixes *host, const struct ip *ip)
{
	for (size_t i = 0; i < host->count; i++) {
		if (host->items[i].len == prefix_max_len(ip->family) &&
		    ip_equal(&host->items[i].base, ip))
			return true;
	}
	return false;
}

/* The hypervisor's word for it, or else the link's, if that is there. */
static const char *bridge_of(const struct nic_spec *nic, char name[IF_NAMESIZE])
{
	struct links links = { 0 };
	struct link link = { 0 };
	const bool present = links_open(&links, NULL, NULL, ERR_IGNORED) == 0 &&
			     links_query(&links, 0, nic->name, &link, ERR_IGNORED) > 0;

	links_close(&links);
	if (nic->bridge[0])
		return text_equal(nic->bridge, "none") ? "" : nic->bridge;
	return !present ? NULL : link.master ? if_indextoname((unsigned int)link.master, name) : "";
}

static struct target first_target_of(const struct rule *rule)
{
	struct target target = { rule->protocol, rule->prefix.base, rule->first_port };

	if (rule->protocol == PROTOCOL_ANY)
		target.protocol = rule->first_port == PORT_DNS ? PROTOCOL_UDP : PROTOCOL_TCP;
	return target;
}

/* How a guest's packets enter the host. */
struct way {
	const struct policy *policy;
	const struct nic_spec *nic;
	const char *bridge; /* as in struct test_packet */
	const struct prefixes *host;
};

static struct test_packet test_packet_for(const struct way *way, const struct target *target)
{
	const struct ip *ip = &target->ip;
	struct test_packet j = { *target, .tap = way->nic->name, .bridge = way->bridge,
				 .to_host = is_host(way->host, ip),
				 .to_router = way->bridge && !*way->bridge };

	for (size_t i = 0; i < way->policy->routers.count; i++)
		j.to_router |= is_host(way->host, &way->policy->routers.items[i].base);
	j.routed = j.to_router ||
		   is_switched_on(ip->family == IP_V4 ? "bridge/bridge-nf-call-iptables"
						      : "bridge/bridge-nf-call-ip6tables");
	for (size_t i = 0; i < way->nic->ips.count && !j.has_source; i++) {
		j.source = way->nic->ips.items[i];
		j.has_source = j.source.family == ip->family;
	}
	return j;
}

/* The run's rules rewrite the gateway's usual ports before any other table sees them. */
static bool is_rewritten(const struct policy *policy, const struct target *target)
{
	return policy_has_gateway(policy) && ip_equal(&target->ip, &policy->gateway) &&
	       (target->port == PORT_DNS ||
		(target->port == PORT_PROXY && target->protocol == PROTOCOL_TCP));
}

static void say_verdict(struct doctor *d, enum foreign_verdict verdict, const char *chain,
			const char *remedy, const char *what)
{
	doctor_say(d, verdict == VERDICT_DROP ? LEVEL_PROBLEM : LEVEL_NOTE, "tables", remedy,
		   "the chain '%s' %s %s", chain, verdict == VERDICT_DROP ? "drops" : "may drop",
		   what);
}

static void check_pinholes(struct doctor *d, struct foreign_tables *tables, const struct way *way)
{
	const struct policy *policy = way->policy;
	scoped_names struct names named = { 0 };
	char chain[CHAIN_NAME_SIZE];

	for (size_t i = 0, tried = 0; i < policy->egress.count && tried < PINHOLES_TRIED; i++) {
		const struct rule *rule = &policy->egress.items[i];
		const struct target target = first_target_of(rule);

		if (!rule->allow || !rule->prefix.len ||
		    (target.ip.family == IP_V6 && !policy->ipv6) || is_rewritten(policy, &target))
			continue;

		const struct test_packet packet = test_packet_for(way, &target);
		const enum foreign_verdict verdict =
			foreign_tables_judge(tables, &packet, chain, sizeof(chain));

		tried++;
		if (verdict == VERDICT_PASS || names_has(&named, chain))
			continue;

		scoped_free char *what = text_format("what '%s' lets through", rule->text);

		names_add(&named, chain);
		say_verdict(d, verdict, chain,
			    "accept it there too, since every table has a veto; a self-check shows "
			    "the result",
			    what);
	}
}

struct port_range {
	unsigned int first;
	unsigned int last;
};

/* Where the kernel picks the gateway's ports from. first is 0 if that cannot be read. */
static struct port_range ephemeral_ports(void)
{
	scoped_free char *text =
		io_slurp_at(AT_FDCWD, "/proc/sys/net/ipv4/ip_local_port_range", 64, NULL);
	char *rest = NULL;

	if (!text)
		return (struct port_range){ 0 };

	const unsigned int first = (unsigned int)strtoul(text, &rest, 10);

	return (struct port_range){ first, (unsigned int)strtoul(rest, NULL, 10) };
}

static void check_gateway_ports(struct doctor *d, struct foreign_tables *tables,
				const struct way *way, enum protocol protocol,
				struct port_range ports)
{
	struct test_packet packet =
		test_packet_for(way, &(struct target){ protocol, way->policy->gateway });
	enum foreign_verdict worst = VERDICT_PASS;
	char worst_chain[CHAIN_NAME_SIZE] = "";
	uint16_t worst_port = 0;

	for (unsigned int port = ports.first;
	     port < ports.last + PORT_STEP && worst != VERDICT_DROP; port += PORT_STEP) {
		char chain[CHAIN_NAME_SIZE];

		packet.target.port = (uint16_t)(port < ports.last ? port : ports.last);

		const enum foreign_verdict verdict =
			foreign_tables_judge(tables, &packet, chain, sizeof(chain));

		if (verdict <= worst)
			continue;
		worst = verdict;
		worst_port = packet.target.port;
		TEXT_PUT(worst_chain, "%s", chain);
	}
	if (worst == VERDICT_PASS)
		return;

	const char *name = protocol_name(protocol);
	scoped_free char *what = text_format(
		"%s port %u, and the gateway's real ports are any from %u to %u, not 53 and 3128",
		name, worst_port, ports.first, ports.last);
	scoped_free char *remedy =
		text_format("accept '%s daddr %s %s dport %u-%u' there, from the guests' bridge",
			    way->policy->gateway.family == IP_V4 ? "ip" : "ip6",
			    ip_format(&way->policy->gateway).text, name, ports.first, ports.last);

	say_verdict(d, worst, worst_chain, remedy, what);
}

static void check_gateway(struct doctor *d, struct foreign_tables *tables, const struct way *way)
{
	const struct port_range ports = ephemeral_ports();

	if (!ports.first) {
		doctor_say(d, LEVEL_UNKNOWN, "tables", "run this on the host",
			   "cannot read net.ipv4.ip_local_port_range, which holds the gateway's "
			   "ports");
		return;
	}
	check_gateway_ports(d, tables, way, PROTOCOL_UDP, ports);
	check_gateway_ports(d, tables, way, PROTOCOL_TCP, ports);
}

void doctor_check_tables(struct doctor *d, const struct policy *policy, const struct nic_spec *nic,
			 const struct prefixes *host)
{
	struct err e;
	scoped_foreign_tables struct foreign_tables *tables = foreign_tables_read(&e);
	scoped_free char *legacy = io_slurp_at(AT_FDCWD, "/proc/net/ip_tables_names", 4096, NULL);
	char master[IF_NAMESIZE];
	const struct way way = { policy, nic, bridge_of(nic, master), host };

	if (tables)
		check_pinholes(d, tables, &way);
	else
		doctor_say(d, LEVEL_UNKNOWN, "tables", "run this as root", "%s", e.text);
	if (tables && policy_has_gateway(policy))
		check_gateway(d, tables, &way);
	if (legacy && strstr(legacy, "filter"))
		doctor_say(d, LEVEL_NOTE, "tables", "a self-check shows whether the pinholes work",
			   "legacy iptables rules are loaded, and are not examined");
}
