#include "core/config/spec.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/label.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/words.h"

static void *field(struct spec *spec, const struct setting *setting)
{
	return (char *)spec + setting->offset;
}

static bool is_off(const char *value)
{
	return strcasecmp(value, "off") == 0 || strcasecmp(value, "none") == 0;
}

static int parse_size(struct spec *spec, const struct setting *setting, const char *value,
		      const char *base, struct err *e)
{
	uint64_t bytes = 0;

	(void)base;
	if (!is_off(value) && units_size(value, &bytes, e) < 0)
		return -1;
	if (bytes < setting->min || bytes > setting->max)
		return err_as(e, STATUS_USAGE, "%s is out of range; give %s to %s", value,
			      units_format_size(setting->min).text,
			      units_format_size(setting->max).text);
	*(uint64_t *)field(spec, setting) = bytes;
	return 0;
}

static int parse_duration(struct spec *spec, const struct setting *setting, const char *value,
			  const char *base, struct err *e)
{
	int64_t duration = 0;

	(void)base;
	if (!is_off(value) && units_duration(value, &duration, e) < 0)
		return -1;
	if ((uint64_t)duration < setting->min)
		return err_as(e, STATUS_USAGE, "%s is too short; give at least %gs", value,
			      (double)setting->min / SECOND);
	*(int64_t *)field(spec, setting) = duration;
	return 0;
}

static int parse_snaplen(struct spec *spec, const struct setting *setting, const char *value,
			 const char *base, struct err *e)
{
	(void)base;
	if (is_off(value) || text_equal(value, "0")) {
		spec->snaplen = 0;
		return 0;
	}
	return units_number(value, setting->min, setting->max, &spec->snaplen, e);
}

static int parse_rollover(struct spec *spec, const struct setting *setting, const char *value,
			  const char *base, struct err *e)
{
	int64_t duration;
	uint64_t bytes;

	(void)setting, (void)base;
	if (is_off(value)) {
		spec->rollover_size = 0;
		spec->rollover_time = 0;
	} else if (!strchr("M.0123456789", value[strlen(value) - 1]) &&
		   units_duration(value, &duration, e) == 0 && duration >= SECOND) {
		spec->rollover_time = duration;
	} else if (strchr("bBgGkK", value[strlen(value) - 1]) &&
		   units_size(value, &bytes, e) == 0 && bytes >= 64 * KIB) {
		spec->rollover_size = bytes;
	} else {
		return err_as(e, STATUS_USAGE,
			      "'%s' is neither a time of 1s or more, like 24h, nor a size of 64KiB "
			      "or more, like 500MiB",
			      value);
	}
	return 0;
}

static int add_ip(struct ip_list *list, const char *value, struct err *e)
{
	if (list->count == SPEC_IPS_MAX)
		return err_as(e, STATUS_USAGE, "a NIC has at most %d addresses", SPEC_IPS_MAX);
	if (ip_parse(value, &list->items[list->count], e) < 0)
		return -1;
	list->count++;
	return 0;
}

static int parse_ip(struct spec *spec, const struct setting *setting, const char *value,
		    const char *base, struct err *e)
{
	(void)setting, (void)base;
	return add_ip(&spec->ips, value, e);
}

static int read_nic_option(struct nic_spec *nic, char *option, struct err *e)
{
	char *value = option;
	const char *key = text_trim(strsep(&value, "="));

	if (value && strcasecmp(key, "ip") == 0)
		return add_ip(&nic->ips, text_trim(value), e);
	if (value && strcasecmp(key, "bridge") == 0 &&
	    text_put(nic->bridge, sizeof(nic->bridge), "%s", text_trim(value)))
		return 0;
	if (!value || strcasecmp(key, "mac") != 0 || nic->has_mac)
		return err_as(e, STATUS_USAGE,
			      "unknown or repeated option '%s'; write IF[,mac=MAC][,ip=ADDR]", key);
	nic->has_mac = true;
	return mac_parse(text_trim(value), &nic->mac, e);
}

static int check_nic_is_new(const struct spec *spec, const struct nic_spec *nic, struct err *e)
{
	for (size_t i = 0; i < spec->nic_count; i++) {
		const struct nic_spec *other = &spec->nics[i];
		const bool two_macs = other->has_mac && nic->has_mac;

		if (two_macs && memcmp(&other->mac, &nic->mac, sizeof(nic->mac)) == 0)
			return err_as(e, STATUS_USAGE,
				      "MAC address %s is given twice; give each NIC its own",
				      mac_format(&nic->mac, ':').text);
		/* Two NICs of one guest can sit on the same shared bridge. */
		if (!two_macs && text_equal(other->name, nic->name))
			return err_as(e, STATUS_USAGE, "%s is given twice; give it once",
				      nic->name);
	}
	return 0;
}

static int parse_interface(struct spec *spec, const struct setting *setting, const char *value,
			   const char *base, struct err *e)
{
	scoped_free char *copy = text_copy(value);
	char *rest = copy;
	const char *name = text_trim(strsep(&rest, ","));
	struct nic_spec nic = { 0 };

	(void)setting, (void)base;
	if (spec->nic_count == SPEC_NICS_MAX)
		return err_as(e, STATUS_USAGE, "a run has at most %d interfaces", SPEC_NICS_MAX);
	if (!name_is_valid(name) || !text_put(nic.name, sizeof(nic.name), "%s", name))
		return err_as(e, STATUS_USAGE,
			      "'%.100s' is not an interface name; use up to 15 letters, digits, "
			      "'.', '_' and '-'",
			      name);
	while (rest) {
		if (read_nic_option(&nic, strsep(&rest, ","), e) < 0)
			return -1;
	}
	if (check_nic_is_new(spec, &nic, e) < 0)
		return -1;
	spec->nics[spec->nic_count++] = nic;
	return 0;
}

static int parse_serial(struct spec *spec, const struct setting *setting, const char *value,
			const char *base, struct err *e)
{
	scoped_free char *path = io_absolute(base, value);

	(void)setting;
	if (spec->serials.count == SPEC_PORTS_MAX)
		return err_as(e, STATUS_USAGE, "a run has at most %d serial ports", SPEC_PORTS_MAX);
	if (names_has(&spec->serials, path))
		return err_as(e, STATUS_USAGE, "%s is given twice; give it once", path);
	names_add(&spec->serials, path);
	return 0;
}

static int parse_label(struct spec *spec, const struct setting *setting, const char *value,
		       const char *base, struct err *e)
{
	(void)setting, (void)base;
	return label_set(spec->labels, value, e);
}

static int parse_text(struct spec *spec, const struct setting *setting, const char *value,
		      const char *base, struct err *e)
{
	char **text = field(spec, setting);

	(void)base;
	if (strlen(value) >= setting->max)
		return err_as(e, STATUS_USAGE, "the value must be shorter than %zu bytes",
			      (size_t)setting->max);
	free(*text);
	*text = text_copy(value);
	return 0;
}

static int parse_policy(struct spec *spec, const struct setting *setting, const char *value,
			const char *base, struct err *e)
{
	(void)setting, (void)e;
	free(spec->policy);
	spec->observes = strcasecmp(value, "none") == 0;
	spec->policy = spec->observes ? NULL : io_absolute(base, value);
	return 0;
}

static int parse_netns(struct spec *spec, const struct setting *setting, const char *value,
		       const char *base, struct err *e)
{
	scoped_free char *path = io_absolute(strchr(value, '/') ? base : "/run/netns", value);

	return parse_text(spec, setting, path, base, e);
}

static int parse_command(struct spec *spec, const struct setting *setting, const char *value,
			 const char *base, struct err *e)
{
	scoped_names struct names words = { 0 };

	return words_split(value, &words, e) < 0 ? -1 : parse_text(spec, setting, value, base, e);
}

static int parse_on_full(struct spec *spec, const struct setting *setting, const char *value,
			 const char *base, struct err *e)
{
	(void)setting, (void)base;
	spec->on_full = strcasecmp(value, "continue") == 0 ? ON_FULL_CONTINUE : ON_FULL_CUT;
	if (spec->on_full == ON_FULL_CUT && strcasecmp(value, "cut") != 0)
		return err_as(e, STATUS_USAGE, "'%s' is neither cut nor continue", value);
	return 0;
}

#define AT(member) .offset = offsetof(struct spec, member)

const struct setting spec_settings[] = {
	{ "interface", "IF[,mac=MAC][,ip=ADDR]", "the host end of a guest NIC", parse_interface,
	  .repeats = true, .per_guest = true },
	{ "ip", "ADDR", "an address of the first NIC", parse_ip, .repeats = true,
	  .per_guest = true },
	{ "serial", "PATH", "a console: unix socket, pty, FIFO or file", parse_serial,
	  .repeats = true, .per_guest = true },
	{ "policy", "FILE", "contain the guest; with none, only observe", parse_policy },
	{ "netns", "NAME|PATH", "the network namespace that holds the taps", parse_netns, AT(netns),
	  .max = PATH_MAX },
	{ "on_deadline", "COMMAND", "run this, with no shell, at --timeout", parse_command,
	  AT(on_deadline), .max = PATH_MAX },
	{ "on_sealed", "COMMAND", "run this with each sealed bundle's path", parse_command,
	  AT(on_sealed), .max = PATH_MAX },
	{ "on_full", "cut|continue", "the network, at a cap or a full disk (cut)", parse_on_full },
	{ "label", "KEY=VALUE", "a note for the manifest", parse_label, .repeats = true },
	{ "timeout", "TIME", "end the run after this long (off)", parse_duration, AT(timeout) },
	{ "wait", "TIME", "fail if no interface is up by then (120s)", parse_duration, AT(wait),
	  .min = MILLISECOND },
	{ "grace", "TIME", "wait this long for a lost tap to return (2s)", parse_duration,
	  AT(grace) },
	{ "kill_after", "TIME", "from SIGTERM to SIGKILL for COMMAND (5s)", parse_duration,
	  AT(kill_after), .min = MILLISECOND },
	{ "filter", "EXPRESSION", "keep only frames that match, as in tcpdump", parse_text,
	  AT(filter), .max = SPEC_FILTER_MAX },
	{ "snaplen", "BYTES", "keep only the start of each frame (off)", parse_snaplen, .min = 14,
	  .max = 256 * KIB },
	{ "ring_size", "SIZE", "kernel buffer for each NIC (64MiB)", parse_size, AT(ring_size),
	  .min = MIB, .max = 2 * GIB },
	{ "segment_size", "SIZE", "start a new capture file at this size (64MiB)", parse_size,
	  AT(segment_size), .min = 4 * KIB, .max = TIB },
	{ "segment_time", "TIME", "and at this age (1h)", parse_duration, AT(segment_time),
	  .min = SECOND },
	{ "max_packets", "SIZE", "cap on a bundle's packets (4GiB)", parse_size, AT(max_packets),
	  .min = KIB, .max = 1024 * TIB },
	{ "max_serial", "SIZE", "cap on a bundle's console output (64MiB)", parse_size,
	  AT(max_serial), .min = KIB, .max = TIB },
	{ "min_free", "SIZE", "disk space to leave free (5%, at most 1GiB)", parse_size,
	  AT(min_free), .max = 1024 * TIB },
	{ "rollover", "TIME|SIZE", "seal, and go on in a new bundle (off)", parse_rollover,
	  .repeats = true },
	{ 0 },
};

void spec_init(struct spec *spec)
{
	*spec = (struct spec){
		.labels = json_build("{}"),
		.applied = json_build("[]"),
		.wait = 120 * SECOND,
		.grace = 2 * SECOND,
		.kill_after = 5 * SECOND,
		.ring_size = 64 * MIB,
		.segment_size = 64 * MIB,
		.segment_time = HOUR,
		.max_packets = 4 * GIB,
		.max_serial = 64 * MIB,
		.min_free = SPEC_MIN_FREE_AUTO,
	};
}

void spec_free(struct spec *spec)
{
	names_free(&spec->serials);
	json_decref(spec->labels);
	json_decref(spec->applied);
	guest_free(&spec->guest);
	free(spec->saved_as);
	free(spec->netns);
	free(spec->on_deadline);
	free(spec->on_sealed);
	free(spec->policy);
	free(spec->filter);
}

uint64_t spec_floor(const struct spec *spec, uint64_t disk_size)
{
	return spec->min_free != SPEC_MIN_FREE_AUTO ? spec->min_free
	       : disk_size / 20 < GIB               ? disk_size / 20
						    : GIB;
}

const struct setting *spec_find(const char *key)
{
	scoped_free char *wanted = text_copy(key);

	for (char *dash = wanted; (dash = strchr(dash, '-'));)
		*dash = '_';
	for (const struct setting *setting = spec_settings; setting->key; setting++) {
		if (text_equal(setting->key, wanted))
			return setting;
	}
	return NULL;
}

int spec_set(struct spec *spec, const struct setting *setting, const char *value, const char *base,
	     struct err *e)
{
	if (!*value)
		return err_as(e, STATUS_USAGE, "%s has no value; give %s", setting->key,
			      setting->shape);
	if (setting->parse(spec, setting, value, base, e) < 0)
		return err_wrap(e, "%s", setting->key);
	scoped_free char *folder = io_absolute(base, "");

	json_push(spec->applied, json_build("{ss so so}", "key", setting->key, "value",
					    json_text(value), "base", json_text(folder)));
	return 0;
}

void spec_clear(struct spec *spec, const struct setting *setting)
{
	for (size_t i = json_array_size(spec->applied); setting->per_guest && i-- > 0;) {
		if (text_equal(json_get_text(json_array_get(spec->applied, i), "key"),
			       setting->key))
			json_array_remove(spec->applied, i);
	}
	if (setting->parse == parse_interface)
		spec->nic_count = 0;
	else if (setting->parse == parse_ip)
		spec->ips.count = 0;
	else if (setting->parse == parse_serial)
		names_free(&spec->serials);
}

int spec_finish(struct spec *spec, struct err *e)
{
	if (!spec->nic_count && !spec->guest.hypervisor)
		return err_as(e, STATUS_USAGE, "nothing to record for %s; give --interface IF",
			      spec->name);
	if (!spec->nics[0].ips.count)
		spec->nics[0].ips = spec->ips;
	if (spec->rollover_size > spec->max_packets)
		return err_as(e, STATUS_USAGE,
			      "a rollover at %s would meet the packet cap first; raise max_packets",
			      units_format_size(spec->rollover_size).text);
	return 0;
}
