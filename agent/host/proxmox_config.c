#include "agent/host/proxmox_config.h"

#include <fnmatch.h>

#include "agent/host/secrets.h"
#include "core/address.h"
#include "core/json.h"
#include "core/label.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define TAG_PREFIX "tw."

static bool is_secret(const char *key, const char *value)
{
	const bool free_form = text_equal(key, "args") || text_equal(key, "entrypoint") ||
			       text_starts(key, "lxc.");

	return strstr(key, "password") || text_equal(key, "description") ||
	       text_equal(key, "env") || text_starts(key, "lxc.environment") ||
	       (free_form && may_be_secret(value));
}

json_t *proxmox_config_parse(const char *text, char **definition)
{
	scoped_names struct names lines = { 0 };
	scoped_free char *copy = text_copy(text);
	json_t *config = json_build("{}");

	for (char *rest = copy; rest;) {
		char *line = strsep(&rest, "\n");
		const size_t key_len = strspn(line, "abcdefghijklmnopqrstuvwxyz0123456789_-.");

		/* Snapshots and pending changes follow, and repeat every key. */
		if (line[0] == '[')
			break;
		char *separator = line + key_len + strspn(line + key_len, " \t");

		/* LXC's own keys may have '=' instead. */
		if (!key_len ||
		    (*separator != ':' && (*separator != '=' || !text_starts(line, "lxc."))))
			continue;
		line[key_len] = '\0';
		const char *value = text_trim(separator + 1);

		json_put(config, line, json_text(value));
		names_format(&lines, "%s: %s\n", line,
			     is_secret(line, value) ? SECRET_REMOVED : value);
	}
	*definition = names_join(&lines);
	return config;
}

char *proxmox_property(const char *value, const char *key)
{
	scoped_free char *copy = text_copy(value);

	for (char *rest = copy; rest;) {
		char *item = strsep(&rest, ",");
		const char *name = text_trim(strsep(&item, "="));

		if (item && text_equal(name, key) && *text_trim(item))
			return text_copy(text_trim(item));
	}
	return NULL;
}

/* The key may be the model's name, and the list of models grows, so the value's shape decides. */
char *proxmox_mac(const char *nic)
{
	scoped_free char *copy = text_copy(nic);
	struct mac mac;

	for (char *rest = copy; rest;) {
		char *item = strsep(&rest, ",");

		strsep(&item, "=");
		if (item && mac_parse(text_trim(item), &mac, ERR_IGNORED) == 0)
			return text_copy(mac_format(&mac, ':').text);
	}
	return NULL;
}

bool proxmox_is_enabled(const char *value)
{
	scoped_free char *named = proxmox_property(value, "enabled");
	scoped_free char *first = text_format("%.*s", (int)strcspn(value, ","), value);
	bool on = false;

	return units_switch(named ? named : first, &on, ERR_IGNORED) == 0 && on;
}

void proxmox_add_channels(struct guest_description *guest, json_t *config)
{
	static const struct {
		const char *key;
		const char *value;
		const char *kind;
	} signs[] = {
		{ "virtiofs[0-9]*", "*", "shared_folder" },
		{ "mp[0-9]*", "/*", "shared_folder" },
		{ "mp[0-9]*", "*volume=/*", "shared_folder" },
		{ "lxc.mount.entry", "*", "shared_folder" },
		{ "hostpci[0-9]*", "*", "host_device" },
		{ "usb[0-9]*", "*", "host_device" },
		{ "dev[0-9]*", "*", "host_device" },
		{ "parallel[0-9]", "*", "host_device" },
		{ "ivshmem", "*", "shared_memory" },
		{ "vga", "*qxl*", "display_agent" },
		{ "vga", "*clipboard=*", "display_agent" },
		{ "args", "*vsock*", "vsock" },
		{ "args", "*", "custom_arguments" },
		{ "lxc.net.*", "*", "custom_arguments" },
	};

	json_each_member(config, key, value) {
		for (size_t i = 0; i < ARRAY_LEN(signs); i++) {
			if (fnmatch(signs[i].key, key, 0) == 0 &&
			    fnmatch(signs[i].value, json_string_value(value), 0) == 0)
				guest_add_channel(guest, signs[i].kind, key);
		}
	}
	if (proxmox_is_enabled(json_get_text(config, "agent")))
		guest_add_channel(guest, "guest_agent", "agent");
}

json_t *proxmox_tag_labels(const json_t *config)
{
	const char *tags = json_get_text(config, "tags");
	scoped_free char *copy = text_copy(tags);
	scoped_free char *all = text_format("tags=%.*s", LABEL_VALUE_MAX, tags);
	json_t *labels = json_build("{}");

	if (!*tags || label_set(labels, all, ERR_IGNORED) < 0)
		return labels;
	for (char *rest = copy; rest;) {
		char *tag = strsep(&rest, "; ,\t");
		char *dot = strncasecmp(tag, TAG_PREFIX, strlen(TAG_PREFIX)) == 0
				    ? strchr(tag + strlen(TAG_PREFIX), '.')
				    : NULL;
		struct err e;

		if (!dot)
			continue;
		*dot = '=';
		if (label_set(labels, tag + strlen(TAG_PREFIX), &e) < 0)
			log_line("a tag is left out: %s", e.text);
	}
	return labels;
}

bool proxmox_is_locked_for_backup(const json_t *config)
{
	return text_equal(json_get_text(config, "lock"), "backup");
}

/* head is where a section starts, or NULL. */
static json_t *parse_section(const char *head)
{
	scoped_free char *definition = NULL;

	return proxmox_config_parse(head ? strchr(head, ']') + 1 : "", &definition);
}

json_t *proxmox_snapshot(const char *text, const char *name)
{
	scoped_free char *head = text_format("\n[%s]", name);

	return parse_section(strstr(text, head));
}

json_t *proxmox_pending(const char *text)
{
	return parse_section(strcasestr(text, "\n[pending]"));
}

void proxmox_list_unhooking(const char *text, const char *hookscript, struct names *phrases)
{
	for (const char *at = text; *hookscript && (at = strstr(at, "\n["));) {
		at += strlen("\n[");

		scoped_free char *name = text_format("%.*s", (int)strcspn(at, "]\n"), at);
		scoped_free char *definition = NULL;
		scoped_json json_t *section =
			proxmox_config_parse(at + strcspn(at, "\n"), &definition);
		const char *theirs = json_get_text(section, "hookscript");
		const bool pending =
			strcasecmp(name, "pending") == 0 || text_equal(name, "pve:pending");
		scoped_free char *phrase =
			pending ? text_copy("a pending change")
				: text_format("a rollback to the snapshot '%s'", name);

		if (pending ? strstr(json_get_text(section, "delete"), "hookscript") ||
				      (*theirs && !text_equal(theirs, hookscript))
			    : !strchr(name, ':') && !text_equal(theirs, hookscript))
			names_add(phrases, phrase);
	}
}
