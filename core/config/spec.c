#include "core/config/spec.h"

#include <limits.h>
#include <strings.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/label.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/words.h"

static int read_snaplen(const struct setting_value *v, struct err *e)
{
	*(uint64_t *)setting_member(v) = 0;
	return text_equal(v->text, "0") ? 0 : setting_number(v, e);
}

static int read_rollover(const struct setting_value *v, struct err *e)
{
	struct spec *spec = v->target;
	const char *value = v->text;
	int64_t duration;
	uint64_t bytes;

	if (strcasecmp(value, "off") == 0 || strcasecmp(value, "none") == 0) {
		spec->rollover_size = 0;
		spec->rollover_time = 0;
	} else if (!strchr("M.0123456789", value[strlen(value) - 1]) &&
		   units_duration(value, &duration, e) == 0 && duration >= SECOND) {
		spec->rollover_time = duration;
	} else if (strchr("bBgGkK", value[strlen(value) - 1]) &&
		   units_size(value, &bytes, e) == 0 && bytes >= 64 * KIB) {
		spec->rollover_size = bytes;
	} else {
		return err_usage(e,
				 "'%s' is neither a time of 1s or more, like 24h, nor a size of "
				 "64KiB or more, like 500MiB",
				 value);
	}
	return 0;
}

static int add_ip(struct ip_list *list, bool *from_dhcp, const char *value, struct err *e)
{
	if (strcasecmp(value, "dhcp") == 0) {
		*from_dhcp = true;
		return 0;
	}
	if (list->count == SPEC_IPS_MAX)
		return err_usage(e, "a NIC has at most %d addresses", SPEC_IPS_MAX);
	if (ip_parse(value, &list->items[list->count], e) < 0)
		return -1;
	list->count++;
	return 0;
}

static int read_ip(const struct setting_value *v, struct err *e)
{
	struct spec *spec = v->target;

	return add_ip(&spec->ips, &spec->ip_from_dhcp, v->text, e);
}

static int read_nic_option(struct nic_spec *nic, char *option, struct err *e)
{
	char *value = option;
	const char *key = text_trim(strsep(&value, "="));

	if (value && strcasecmp(key, "ip") == 0)
		return add_ip(&nic->ips, &nic->ip_from_dhcp, text_trim(value), e);
	if (value && strcasecmp(key, "bridge") == 0 &&
	    TEXT_PUT(nic->bridge, "%s", text_trim(value)))
		return 0;
	if (!value || strcasecmp(key, "mac") != 0 || nic->has_mac)
		return err_usage(e, "unknown or repeated option '%s'; write IF[,mac=MAC][,ip=ADDR]",
				 key);
	nic->has_mac = true;
	return mac_parse(text_trim(value), &nic->mac, e);
}

static int check_nic_is_new(const struct spec *spec, const struct nic_spec *nic, struct err *e)
{
	for (size_t i = 0; i < spec->nic_count; i++) {
		const struct nic_spec *other = &spec->nics[i];
		const bool two_macs = other->has_mac && nic->has_mac;

		if (two_macs && memcmp(&other->mac, &nic->mac, sizeof(nic->mac)) == 0)
			return err_usage(e, "MAC address %s is given twice; give each NIC its own",
					 mac_format(&nic->mac, ':').text);
		/* Two NICs of one guest can sit on the same shared bridge. */
		if (!two_macs && text_equal(other->name, nic->name))
			return err_usage(e, "%s is given twice; give it once", nic->name);
	}
	return 0;
}

int nic_spec_parse(const char *text, struct nic_spec *nic, struct err *e)
{
	scoped_free char *copy = text_copy(text);
	char *rest = copy;
	const char *name = text_trim(strsep(&rest, ","));

	*nic = (struct nic_spec){ 0 };
	if (!name_is_valid(name) || !TEXT_PUT(nic->name, "%s", name))
		return err_usage(e,
				 "'%.100s' is not an interface name; use up to 15 letters, digits, "
				 "'.', '_' and '-'",
				 name);
	while (rest) {
		if (read_nic_option(nic, strsep(&rest, ","), e) < 0)
			return -1;
	}
	return 0;
}

char *nic_spec_format(const struct nic_spec *nic)
{
	struct buffer text = { 0 };

	buffer_text(&text, nic->name);
	if (nic->has_mac)
		buffer_format(&text, ",mac=%s", mac_format(&nic->mac, ':').text);
	if (nic->bridge[0])
		buffer_format(&text, ",bridge=%s", nic->bridge);
	if (nic->ip_from_dhcp)
		buffer_text(&text, ",ip=dhcp");
	for (size_t i = 0; i < nic->ips.count; i++)
		buffer_format(&text, ",ip=%s", ip_format(&nic->ips.items[i]).text);
	return buffer_take(&text);
}

static int read_interface(const struct setting_value *v, struct err *e)
{
	struct spec *spec = v->target;
	struct nic_spec nic;

	if (spec->nic_count == SPEC_NICS_MAX)
		return err_usage(e, "a run has at most %d interfaces", SPEC_NICS_MAX);
	if (nic_spec_parse(v->text, &nic, e) < 0 || check_nic_is_new(spec, &nic, e) < 0)
		return -1;
	spec->nics[spec->nic_count++] = nic;
	return 0;
}

static int read_serial(const struct setting_value *v, struct err *e)
{
	struct spec *spec = v->target;
	scoped_free char *path = io_absolute(v->base, v->text);

	if (spec->serials.count == SPEC_PORTS_MAX)
		return err_usage(e, "a run has at most %d serial ports", SPEC_PORTS_MAX);
	if (names_has(&spec->serials, path))
		return err_usage(e, "%s is given twice; give it once", path);
	names_add(&spec->serials, path);
	return 0;
}

static int read_label(const struct setting_value *v, struct err *e)
{
	return label_set(((struct spec *)v->target)->labels, v->text, e);
}

static int read_policy(const struct setting_value *v, struct err *e)
{
	struct spec *spec = v->target;

	spec->observes = strcasecmp(v->text, "none") == 0;
	free(spec->policy);
	spec->policy = NULL;
	return spec->observes ? 0 : setting_path(v, e);
}

static int read_netns(const struct setting_value *v, struct err *e)
{
	const char *base = strchr(v->text, '/') ? v->base : "/run/netns";

	return setting_path(&(struct setting_value){ v->setting, v->text, v->target, base }, e);
}

static int read_command(const struct setting_value *v, struct err *e)
{
	scoped_names struct names words = { 0 };

	return words_split(v->text, &words, e) < 0 ? -1 : setting_text(v, e);
}

static const char *const on_full_names[] = { "cut", "continue", NULL };
static const char *const capture_names[] = { "auto", "inline", "passive", NULL };

#define KEY(member, reader) "record", #member, reader, offsetof(struct spec, member)
#define LIST(key, reader) "record", key, reader, .flags = SETTING_REPEATS | SETTING_PER_GUEST
#define HELP(its_shape, its_help) .shape = (its_shape), .help = (its_help)

const struct setting spec_settings[] = {
	{ LIST("interface", read_interface),
	  HELP("IF[,mac=MAC][,ip=ADDR]", "the host end of a guest NIC") },
	{ LIST("ip", read_ip), HELP("ADDR|dhcp", "an address of the first NIC") },
	{ LIST("serial", read_serial), HELP("PATH", "a console: unix socket, pty, FIFO or file") },
	{ KEY(policy, read_policy), HELP("FILE", "contain the guest; with none, only observe") },
	{ KEY(netns, read_netns), 0, PATH_MAX,
	  HELP("NAME|PATH", "the network namespace that holds the taps") },
	{ KEY(on_deadline, read_command), 0, PATH_MAX,
	  HELP("COMMAND", "run this, with no shell, at --timeout") },
	{ KEY(on_sealed, read_command), 0, PATH_MAX,
	  HELP("COMMAND", "run this with each sealed bundle's path") },
	{ KEY(on_full, setting_choice), .choices = on_full_names,
	  HELP("cut|continue", "the network, at a cap or a full disk (cut)") },
	{ KEY(capture, setting_choice), .choices = capture_names,
	  HELP("auto|inline|passive", "inline: only what is recorded passes (auto)") },
	{ "record", "label", read_label, .flags = SETTING_REPEATS,
	  HELP("KEY=VALUE", "a note for the manifest") },
	{ KEY(timeout, setting_duration), .off = OFF_OR_NONE_IS_ZERO,
	  HELP("TIME", "end the run after this long (off)") },
	{ KEY(wait, setting_duration), MILLISECOND,
	  HELP("TIME", "fail if no interface is up by then (120s)") },
	{ KEY(grace, setting_duration), .off = OFF_OR_NONE_IS_ZERO,
	  HELP("TIME", "wait this long for a lost tap to return (2s)") },
	{ KEY(kill_after, setting_duration), MILLISECOND,
	  HELP("TIME", "from SIGTERM to SIGKILL for COMMAND (5s)") },
	{ KEY(filter, setting_text), 0, SPEC_FILTER_MAX,
	  HELP("EXPRESSION", "keep only frames that match, as in tcpdump") },
	{ KEY(snaplen, read_snaplen), 14, 256 * KIB, OFF_OR_NONE_IS_ZERO,
	  HELP("BYTES", "keep only the start of each frame (off)") },
	{ KEY(ring_size, setting_size), MIB, 2 * GIB,
	  HELP("SIZE", "kernel buffer for each NIC (64MiB)") },
	{ KEY(segment_size, setting_size), 4 * KIB, TIB,
	  HELP("SIZE", "start a new capture file at this size (64MiB)") },
	{ KEY(segment_time, setting_duration), SECOND, HELP("TIME", "and at this age (1h)") },
	{ KEY(max_packets, setting_size), KIB, 1024 * TIB,
	  HELP("SIZE", "cap on a bundle's packets (4GiB)") },
	{ KEY(max_serial, setting_size), KIB, TIB,
	  HELP("SIZE", "cap on a bundle's console output (64MiB)") },
	{ KEY(min_free, setting_size), .off = OFF_OR_NONE_IS_ZERO,
	  HELP("SIZE", "disk space to leave free (5%, at most 1GiB)") },
	{ KEY(max_disk, setting_size), MIB, 1024 * TIB, OFF_IS_UNLIMITED,
	  HELP("SIZE", "cap on all the guest's bundles (half the room)") },
	{ "record", "rollover", read_rollover, .flags = SETTING_REPEATS,
	  HELP("TIME|SIZE", "seal, and go on in a new bundle (off)") },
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
	json_decref(spec->first_labels);
	json_decref(spec->applied);
	json_decref(spec->job);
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
	if (spec->min_free != SPEC_MIN_FREE_AUTO)
		return spec->min_free;
	return disk_size / 20 < GIB ? disk_size / 20 : GIB;
}

const struct setting *spec_find(const char *key)
{
	scoped_free char *wanted = text_replace(key, "-", "_");

	return settings_find(spec_settings, "record", wanted);
}

int spec_set(struct spec *spec, const struct setting *setting, const char *value, const char *base,
	     struct err *e)
{
	if (settings_read(&(struct setting_value){ setting, value, spec, base }, e) < 0)
		return -1;
	scoped_free char *folder = io_absolute(base, "");

	json_push(spec->applied, json_build("{ss so so}", "key", setting->key, "value",
					    json_text(value), "base", json_text(folder)));
	return 0;
}

static void forget_applied(struct spec *spec, const char *key)
{
	for (size_t i = json_array_size(spec->applied); i-- > 0;) {
		if (text_equal(json_get_text(json_array_get(spec->applied, i), "key"), key))
			json_array_remove(spec->applied, i);
	}
}

json_t *spec_all_labels(const struct spec *spec)
{
	json_t *all = mem_must(json_copy(spec->labels));

	json_each_member(spec->guest.labels, key, value) {
		if (!json_object_get(all, key) && json_object_size(all) < LABELS_MAX)
			json_put(all, key, json_incref(value));
	}
	return all;
}

void spec_replace_labels(struct spec *spec, json_t *labels)
{
	if (spec->first_labels)
		json_decref(spec->labels);
	else
		spec->first_labels = spec->labels;
	spec->labels = labels;
	forget_applied(spec, "label");
	json_each_member(labels, key, value)
		json_push(spec->applied, json_build("{ss ss++ ss}", "key", "label", "value", key,
						    "=", json_as_text(value), "base", "/"));
}

void spec_clear(struct spec *spec, const struct setting *setting)
{
	if (setting->flags & SETTING_PER_GUEST)
		forget_applied(spec, setting->key);
	if (setting->read == read_interface) {
		spec->nic_count = 0;
	} else if (setting->read == read_ip) {
		spec->ips.count = 0;
		spec->ip_from_dhcp = false;
	} else if (setting->read == read_serial) {
		names_free(&spec->serials);
	}
}

static bool applied_nic(const struct spec *spec, size_t index, struct nic_spec *nic)
{
	const json_t *entry = json_array_get(spec->applied, index);

	return text_equal(json_get_text(entry, "key"), "interface") &&
	       nic_spec_parse(json_get_text(entry, "value"), nic, ERR_IGNORED) == 0;
}

bool spec_forget_nic(struct spec *spec, const char *link)
{
	const size_t count = json_array_size(spec->applied);
	struct nic_spec nic;

	for (size_t i = count; i-- > 0;) {
		if (applied_nic(spec, i, &nic) && text_equal(nic.name, link))
			json_array_remove(spec->applied, i);
	}
	return json_array_size(spec->applied) < count;
}

void spec_remember_nic(struct spec *spec, const struct nic_spec *nic)
{
	scoped_free char *text = nic_spec_format(nic);
	struct nic_spec other;

	for (size_t i = json_array_size(spec->applied); i-- > 0;) {
		if (applied_nic(spec, i, &other) &&
		    memcmp(&other.mac, &nic->mac, sizeof(nic->mac)) == 0)
			json_array_remove(spec->applied, i);
	}
	json_push(spec->applied,
		  json_build("{ss ss ss}", "key", "interface", "value", text, "base", "/"));
}

static int check_dhcp(const struct nic_spec *nic, struct err *e)
{
	if (!nic->ip_from_dhcp)
		return 0;
	if (!nic->has_mac)
		return err_usage(e,
				 "ip = dhcp needs the guest's MAC, to know which answers are for "
				 "it; write %s,mac=MAC",
				 nic->name);
	if (ip_list_has_family(&nic->ips, IP_V4))
		return err_usage(e, "%s has both ip = dhcp and an IPv4 address; give only one",
				 nic->name);
	return 0;
}

int spec_finish(struct spec *spec, struct err *e)
{
	if (!spec->nic_count && !spec->guest.hypervisor)
		return err_usage(e, "nothing to record for %s; give --interface IF", spec->name);
	if (!nic_spec_has_ip(&spec->nics[0])) {
		spec->nics[0].ips = spec->ips;
		spec->nics[0].ip_from_dhcp = spec->ip_from_dhcp;
	}
	for (size_t i = 0; i < spec->nic_count; i++) {
		if (check_dhcp(&spec->nics[i], e) < 0)
			return -1;
	}
	if (spec->rollover_size > spec->max_packets)
		return err_usage(
			e, "a rollover at %s would meet the packet cap first; raise max_packets",
			units_format_size(spec->rollover_size).text);
	return 0;
}
