/* Finding the managed guests, and what their hypervisors' files say of them. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <unistd.h>

#include "agent/doctor/guest.h"
#include "agent/doctor/hook_script.h"
#include "agent/doctor/libvirt_hooks.h"
#include "agent/doctor/libvirt_network.h"
#include "agent/host/guest_liveness.h"
#include "agent/hypervisor/libvirt.h"
#include "agent/hypervisor/libvirt_files.h"
#include "agent/hypervisor/libvirt_host.h"
#include "agent/hypervisor/proxmox.h"
#include "agent/hypervisor/proxmox_storage.h"
#include "agent/supervisor/client.h"
#include "capture/host/link.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

struct paths {
	glob_t found;
};

static void paths_free(struct paths *paths)
{
	globfree(&paths->found);
}

#define scoped_paths __attribute__((cleanup(paths_free)))

static struct paths paths_like(const char *folder, const char *pattern)
{
	scoped_free char *whole = text_format("%s/%s", folder, pattern);
	struct paths paths = { 0 };

	glob(whole, GLOB_BRACE, NULL, &paths.found);
	return paths;
}

static void say_unreadable(struct doctor *d, const struct err *e)
{
	doctor_say(d, LEVEL_UNKNOWN, "definition", "mend the file, or run this as root", "%s",
		   e->text);
}

static void check_recorder(struct doctor *d, const char *name, bool running)
{
	const bool live = client_is_live(d->spool, name);

	doctor_say(d, running && !live ? LEVEL_PROBLEM : LEVEL_OK, "recorder",
		   "stop the guest and start it again, or adopt it with 'tapwitness start'", "%s",
		   live      ? "it has a live run"
		   : running ? "it is running with no recorder"
			     : "it is not running");
}

/* Finishes the hook's spec, and returns whether there is one. */
static bool check_start(struct doctor *d, struct hook *hook, int described, struct err *e)
{
	if (described < 0 || spec_finish(&hook->spec, e) < 0) {
		doctor_say(d, LEVEL_PROBLEM, "start", "mend that",
			   "the hook would veto its start: %s", e->text);
		return false;
	}
	for (size_t i = 0; i < hook->overruled.count; i++)
		doctor_say(d, LEVEL_PROBLEM, "address",
			   "make the two agree; the guest's packets would be dropped as forged",
			   "its own configuration has %s, which its section does not",
			   hook->overruled.items[i]);
	return true;
}

static void say_hooked_elsewhere(struct doctor *d)
{
	doctor_say(d, LEVEL_PROBLEM, "hook",
		   "give doctor the hook's --config and --state, or install the hook with doctor's",
		   "it has a section, but its hook uses another configuration or state folder");
}

/* Returns false if the hook leaves the guest to another configuration. */
static bool check_hookscript(struct doctor *d, const struct proxmox_facts *facts, const char *path)
{
	static const char remedy[] =
		"run 'tapwitness hook install proxmox', and 'qm set VMID --hookscript' it";
	scoped_free char *title = text_format("its hookscript %s", facts->hookscript);
	bool is_ours = true;

	if (!*facts->hookscript)
		doctor_say(d, LEVEL_PROBLEM, "hook", remedy,
			   "it has a section but no hookscript, so it is neither contained nor "
			   "recorded");
	else if (!path)
		doctor_say(d, LEVEL_UNKNOWN, "hook", remedy, "%s cannot be found", title);
	else
		is_ours = doctor_check_hook_script(d, HOOK_PROXMOX, path, title);
	if (!is_ours && config_guest(d->config, d->guest))
		say_hooked_elsewhere(d);
	for (size_t i = 0; i < facts->unhooking.count; i++)
		doctor_say(d, LEVEL_PROBLEM, "snapshot",
			   "take it again with the hook set, or delete it",
			   "%s would remove the hook", facts->unhooking.items[i]);
	return is_ours;
}

/* Each returns whether the hypervisor has such a guest. */
static bool check_proxmox(struct doctor *d, const char *vmid, bool asked_for)
{
	scoped_proxmox_facts struct proxmox_facts facts = { 0 };
	scoped_hook struct hook hook = { 0 };
	struct err e;

	if (!name_is_valid(vmid))
		return false;
	if (proxmox_read_facts(d->config, vmid, &facts, &e) < 0) {
		const bool absent = !e.code || e.code == ENOENT;

		if (!absent)
			say_unreadable(d, &e);
		return !absent;
	}

	scoped_free char *script = proxmox_snippet_path(d->config, facts.hookscript);
	const bool hooked = script ? hook_script_mentions_us(script)
				   : strstr(facts.hookscript, OUR_NAME) != NULL;

	if (!config_guest(d->config, vmid) && !asked_for && !hooked)
		return true;
	if (!check_hookscript(d, &facts, script))
		return true;
	check_recorder(d, vmid, facts.running);
	if (check_start(d, &hook, proxmox_describe(&hook, d->config, vmid, &e), &e))
		doctor_check_spec(d, &hook.spec,
				  &(struct guest_claims){ facts.nameservers, facts.gateways,
							  facts.uses_dhcp });
	return true;
}

static bool check_libvirt(struct doctor *d, const char *title, enum libvirt_hooked hooked)
{
	scoped_free char *folder = libvirt_folder(d->config);
	scoped_free char *defined = text_format("%s/qemu/%s.xml", folder, title);
	scoped_free char *status = text_format(LIBVIRT_RUN_DIR "/%s.xml", title);
	struct err e;
	scoped_json json_t *domain =
		libvirt_read_definition(access(status, F_OK) == 0 ? status : defined, "domain", &e);
	scoped_free char *pid_file = text_format(LIBVIRT_RUN_DIR "/%s.pid", title);
	scoped_hook struct hook hook = { 0 };
	struct guest_claims claims = { 0 };
	char name[NAME_LEN_MAX + 1];

	if (!config_guest(d->config, title) || (!domain && e.code == ENOENT))
		return false;
	if (!domain) {
		say_unreadable(d, &e);
		return true;
	}
	if (hooked == HOOKED_ELSEWHERE) {
		say_hooked_elsewhere(d);
		return true;
	}
	if (hooked == HOOKED_NOT)
		doctor_say(d, LEVEL_PROBLEM, "hook", "run 'tapwitness hook install libvirt'",
			   "it has a section but libvirt has no hook, so it is neither contained "
			   "nor recorded");
	hook_name_of(title, name);
	check_recorder(d, name,
		       guest_has_process(&(struct guest_description){ .pid_file = pid_file }));
	if (!check_start(d, &hook, libvirt_describe(&hook, d->config, title, domain, true, &e), &e))
		return true;
	if (hook.spec.policy && libvirt_network_claims(&claims, folder, domain, &hook.spec, &e) < 0)
		say_unreadable(d, &e);
	doctor_check_spec(d, &hook.spec, &claims);
	return true;
}

static bool has_open_link(const struct spec *spec)
{
	struct links links = { 0 };
	struct link link;
	struct err e;
	bool open = false;

	for (size_t i = 0; i < spec->nic_count && (i || links_open(&links, NULL, NULL, &e) == 0);
	     i++)
		open |= links_query(&links, 0, spec->nics[i].name, &link, &e) > 0 && link.up &&
			link.carrier && !link_is_shared(&link);
	links_close(&links);
	return open && !spec->netns;
}

static void check_by_hand(struct doctor *d, const char *name)
{
	scoped_spec struct spec spec;
	struct err e;

	spec_init(&spec);
	TEXT_PUT(spec.name, "%s", name);
	if (!config_guest(d->config, name)) {
		doctor_say(d, LEVEL_PROBLEM, "section", "check the name, or add a [guest] section",
			   "nothing is configured for it");
		return;
	}
	if (config_apply(d->config, name, &spec, &e) < 0 ||
	    (spec.nic_count && spec_finish(&spec, &e) < 0)) {
		doctor_say(d, LEVEL_PROBLEM, "start", "mend that", "its start would fail: %s",
			   e.text);
		return;
	}
	if (spec.nic_count)
		check_recorder(d, name, has_open_link(&spec));
	else
		doctor_say(d, LEVEL_NOTE, "hook",
			   "check the name, unless it is started with --interface or runs on "
			   "another node",
			   "no hypervisor here has it, so no hook starts its runs");
	doctor_check_spec(d, &spec, &(struct guest_claims){ 0 });
}

static void add_stems(struct names *names, const char *folder, const char *pattern)
{
	scoped_paths struct paths paths = paths_like(folder, pattern);

	for (size_t i = 0; i < paths.found.gl_pathc; i++) {
		char *stem = strrchr(paths.found.gl_pathv[i], '/') + 1;

		*strrchr(stem, '.') = '\0';
		names_add(names, stem);
	}
}

/* The guests that a hypervisor on this host has. */
static void add_known(struct names *names, const struct config *config)
{
	scoped_free char *proxmox = proxmox_config_folder(config);
	scoped_free char *libvirt = libvirt_folder(config);

	add_stems(names, proxmox, "{qemu-server,lxc}/*.conf");
	add_stems(names, libvirt, "qemu/*.xml");
	add_stems(names, LIBVIRT_RUN_DIR, "*.xml");
}

/* A glob stands for the known guests that it matches, and for itself only if there is none. */
static void add_wanted(struct names *wanted, const char *name, const struct names *known)
{
	const bool is_glob = strpbrk(name, "*?[");
	const size_t before = wanted->count;

	for (size_t i = 0; is_glob && i < known->count; i++) {
		if (text_equal(name, known->items[i]) || fnmatch(name, known->items[i], 0) == 0)
			names_add(wanted, known->items[i]);
	}
	if (wanted->count == before)
		names_add(wanted, name);
}

void doctor_check_guests(struct doctor *d, const char *name)
{
	const enum libvirt_hooked hooked = doctor_check_libvirt_hooks(d);
	scoped_names struct names known = { 0 };
	scoped_names struct names all = { 0 };

	add_known(&known, d->config);
	if (name)
		add_wanted(&all, name, &known);
	for (size_t i = 0; !name && i < d->config->guest_count; i++)
		add_wanted(&all, d->config->guests[i].name, &known);
	for (size_t i = 0; !name && i < known.count; i++)
		names_add(&all, known.items[i]);
	names_sort(&all);
	for (size_t i = 0; i < all.count; i++) {
		d->guest = all.items[i];
		if ((i && text_equal(d->guest, all.items[i - 1])) ||
		    check_proxmox(d, d->guest, name) || check_libvirt(d, d->guest, hooked))
			continue;
		if (name || config_guest(d->config, d->guest))
			check_by_hand(d, d->guest);
	}
	d->guest = NULL;
}
