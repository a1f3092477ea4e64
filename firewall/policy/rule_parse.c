#include <ctype.h>
#include <netinet/in.h>
#include <strings.h>

#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/policy/rule.h"

#define BLANKS " \t"

static int read_protocol(const char *word, enum protocol *protocol, struct err *e)
{
	for (*protocol = PROTOCOL_ANY; *protocol < PROTOCOL_OTHER; (*protocol)++) {
		if (strcasecmp(word, protocol_name(*protocol)) == 0)
			return 0;
	}
	return err_usage(e,
			 "'%.60s' is not a protocol; write tcp, udp, icmp or any, then the address",
			 word);
}

static int read_ports(char *text, struct rule *rule, struct err *e)
{
	char *last_text = text;
	uint64_t first;
	uint64_t last;

	strsep(&last_text, "-");
	if (units_number(text, 0, PORT_MAX, &first, e) < 0 ||
	    units_number(last_text ? last_text : text, first, PORT_MAX, &last, e) < 0)
		return err_wrap(e, "port (one, or FIRST-LAST, for each rule)");
	if (rule->protocol == PROTOCOL_ICMP)
		return err_usage(e, "icmp has no ports; leave them out");
	rule->has_ports = true;
	rule->first_port = (uint16_t)first;
	rule->last_port = (uint16_t)last;
	return 0;
}

/* The last label must start with a letter, or the resolver would take "0x7f.1" for an address. */
static bool is_host_name(const char *text)
{
	const char *last_label = strrchr(text, '.') ? strrchr(text, '.') + 1 : text;

	return isalnum((unsigned char)text[0]) && isalpha((unsigned char)*last_label) &&
	       !strstr(text, "..") &&
	       strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789.-_") == strlen(text);
}

static int read_address(char *text, struct rule_text *parsed, struct err *e)
{
	char *slash = strchr(text, '/');

	for (char *at = text; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (text_ends(text, "."))
		text[strlen(text) - 1] = '\0';
	if (text_equal(text, "any") ||
	    (is_host_name(text) && strlen(text) < sizeof(parsed->host))) {
		parsed->place = text_equal(text, "any") ? PLACE_ANY : PLACE_NAME;
		TEXT_PUT(parsed->host, "%s", text);
		return 0;
	}
	/* [2001:db8::/32] is taken for [2001:db8::]/32. */
	if (text[0] == '[' && slash && text_ends(text, "]")) {
		memmove(slash + 1, slash, strlen(slash) - 1);
		*slash = ']';
	}
	if (prefix_parse(text, &parsed->rule.prefix, e) < 0)
		return -1;
	TEXT_PUT(parsed->host, "%s", prefix_format(&parsed->rule.prefix).text);
	return 0;
}

static int read_place(char *word, struct rule_text *parsed, struct err *e)
{
	char *colon = strchr(word[0] == '[' && strchr(word, ']') ? strchr(word, ']') : word, ':');

	if (colon && strchr(colon + 1, ':'))
		return err_usage(e,
				 "'%.60s' has too many colons; put an IPv6 address in brackets, "
				 "as in [2001:db8::7]:443",
				 word);
	if (colon)
		*colon = '\0';
	if (read_address(word, parsed, e) < 0)
		return -1;
	return colon ? read_ports(colon + 1, &parsed->rule, e) : 0;
}

/* Cuts "private" off either end of what follows the address, unless it is the label's name. */
static char *read_private(char *rest, struct rule *rule)
{
	const size_t len = strlen("private");
	char *last = rest + strlen(rest);

	if (strcspn(rest, BLANKS) == len && strncasecmp(rest, "private", len) == 0) {
		rule->may_be_private = true;
		return text_trim(rest + len);
	}
	while (last > rest && !isblank((unsigned char)last[-1]))
		last--;
	if (strcasecmp(last, "private") != 0)
		return rest;
	scoped_free char *before = text_format("%.*s", (int)(last - rest), rest);

	if (!text_ends(text_trim(before), "=")) {
		rule->may_be_private = true;
		*last = '\0';
	}
	return rest;
}

/* A bare word is never taken for a label: "tcp 192.0.2.7 443" would then open every port. */
static int read_label(char *rest, struct rule_text *parsed, struct err *e)
{
	char *value = rest;
	const char *key = text_trim(strsep(&value, "="));

	if (!value || strcasecmp(key, "label") != 0)
		return err_usage(e,
				 "unexpected '%.60s'; write PROTO ADDRESS[:PORT] [label=NAME], one "
				 "rule on each line",
				 key);
	value = text_trim(value);
	TEXT_PUT(parsed->label, "%s", value);
	return name_check(value, "label", e);
}

int rule_parse(const char *text, struct rule_text *parsed, struct err *e)
{
	scoped_free char *copy = text_copy(text);
	char *rest = NULL;
	const char *protocol = strtok_r(copy, BLANKS, &rest);
	char *place = strtok_r(NULL, BLANKS, &rest);
	const struct rule *rule = &parsed->rule;
	char ports[16] = "";

	*parsed = (struct rule_text){ 0 };
	if (!place)
		return err_usage(e,
				 "'%.60s' is not a rule; write PROTO ADDRESS[:PORT], as in tcp "
				 "192.0.2.7:443",
				 text);
	if (read_protocol(protocol, &parsed->rule.protocol, e) < 0 ||
	    read_place(place, parsed, e) < 0)
		return -1;
	rest = read_private(text_trim(rest), &parsed->rule);
	if (*rest && read_label(rest, parsed, e) < 0)
		return -1;
	if (rule->has_ports && rule->first_port == rule->last_port)
		TEXT_PUT(ports, ":%u", rule->first_port);
	else if (rule->has_ports)
		TEXT_PUT(ports, ":%u-%u", rule->first_port, rule->last_port);
	TEXT_PUT(parsed->canonical, "%s %s%s", protocol_name(rule->protocol), parsed->host, ports);
	return 0;
}

int target_parse(const char *protocol, const char *place, struct target *target,
		 char name[HOST_NAME_SIZE], struct err *e)
{
	scoped_free char *copy = text_copy(place);
	struct rule_text parsed = { 0 };
	const struct rule *rule = &parsed.rule;
	uint64_t number = 0;
	const bool numbered = isdigit((unsigned char)protocol[0]);

	if ((numbered ? units_number(protocol, 0, UINT8_MAX, &number, e)
		      : read_protocol(protocol, &parsed.rule.protocol, e)) < 0 ||
	    read_place(copy, &parsed, e) < 0)
		return -1;
	*target = (struct target){ numbered ? protocol_of_number((uint8_t)number,
								 rule->prefix.base.family)
					    : rule->protocol,
				   rule->prefix.base, rule->first_port };
	target->has_options = numbered && target->ip.family == IP_V6 &&
			      (number == IPPROTO_HOPOPTS || number == IPPROTO_ROUTING ||
			       number == IPPROTO_DSTOPTS);
	text_put(name, HOST_NAME_SIZE, "%s", parsed.place == PLACE_NAME ? parsed.host : "");
	if (target->protocol == PROTOCOL_ANY || parsed.place == PLACE_ANY ||
	    (!*name && rule->prefix.len != prefix_max_len(target->ip.family)) ||
	    rule->has_ports != (target->protocol <= PROTOCOL_UDP) ||
	    rule->first_port != rule->last_port)
		return err_usage(e,
				 "'%s %.60s' is not one packet; write it like 'tcp "
				 "192.0.2.7:443', 'tcp example.com:443' or 'icmp [2001:db8::7]'",
				 protocol, place);
	return 0;
}
