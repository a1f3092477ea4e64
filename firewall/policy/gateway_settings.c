#include "firewall/policy/gateway_settings.h"

#include "core/amount.h"
#include "core/clock.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/units.h"

/* Nothing is asked upstream there, so the rate only bounds the log. */
#define SIMULATED_DNS_RATE 5000

const char *class_name(enum name_class class)
{
	static const char *const names[] = { [CLASS_READ] = "read", [CLASS_WRITE] = "write" };

	return names[class];
}

const char *cap_name(enum cap cap)
{
	static const char *const names[CAPS] = { "upload_cap", "write_cap", "download_cap" };

	return names[cap];
}

void gateway_settings_init(struct gateway_settings *settings)
{
	*settings = (struct gateway_settings){ .ports = { PORT_HTTP, PORT_HTTPS },
					       .port_count = 2,
					       .entry_ports = { sizeof(struct entry_port) },
					       .caps = { MIB, CAP_OFF, CAP_OFF },
					       .sent_cap = 64 * MIB,
					       .connections = 256,
					       .log_cap = 256 * MIB,
					       .idle_timeout = 2 * MINUTE };
}

void gateway_settings_free(struct gateway_settings *settings)
{
	domains_free(&settings->names);
	map_free(&settings->entries_with_ports);
	map_free(&settings->entry_ports);
	names_free(&settings->pinholes);
	names_free(&settings->upstreams);
	domains_free(&settings->inspected);
	permits_free(&settings->permits);
	free(settings->upstream_ca_file);
	free(settings->files);
}

static int add_entry_ports(struct gateway_settings *s, struct err *e)
{
	map_each(&s->entry_ports, const struct entry_port, given) {
		if (gateway_settings_may_dial(s, given->port))
			continue;
		if (s->listed_port_count == GATEWAY_PORTS_MAX)
			return err_usage(e,
					 "the lists name more than %d ports beside those in ports",
					 GATEWAY_PORTS_MAX);
		s->listed_ports[s->listed_port_count++] = given->port;
	}
	return 0;
}

int gateway_settings_finish(struct gateway_settings *s, bool simulated, struct err *e)
{
	if (!s->dns_rate)
		s->dns_rate = simulated ? SIMULATED_DNS_RATE : 100;
	if (!s->dns_names)
		s->dns_names = simulated ? MADE_UP_ADDRESSES : 1000;
	if (simulated || (s->parent.port && s->transparent == SWITCH_ON))
		s->dns_names = amount_min(s->dns_names, MADE_UP_ADDRESSES);
	s->inspects_all |= simulated;
	if (!simulated)
		return s->transparent == SWITCH_ON ? add_entry_ports(s, e) : 0;
	if (s->transparent == SWITCH_OFF)
		return err_usage(
			e, "mode = simulated is always transparent; remove transparent = off");
	s->transparent = SWITCH_ON;
	return 0;
}

bool gateway_settings_may_dial(const struct gateway_settings *settings, uint16_t port)
{
	for (size_t i = 0; i < settings->listed_port_count; i++) {
		if (settings->listed_ports[i] == port)
			return true;
	}
	return gateway_settings_has_port(settings, port);
}

bool gateway_settings_has_port(const struct gateway_settings *settings, uint16_t port)
{
	for (size_t i = 0; i < settings->port_count; i++) {
		if (settings->ports[i] == port)
			return true;
	}
	return false;
}
