#include "agent/host/guest_liveness.h"

#include <fcntl.h>
#include <net/if.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define START_TIME_FIELD 22
#define CLOCK_SLACK MINUTE

bool guest_is_guarded(const json_t *guest)
{
	return json_array_size(json_object_get(guest, "link_prefixes")) > 0;
}

bool guest_owns_link(const json_t *guest, const char *link)
{
	const json_t *prefix;
	size_t i;

	json_array_foreach(json_object_get(guest, "link_prefixes"), i, prefix) {
		if (json_is_string(prefix) && text_starts(link, json_string_value(prefix)))
			return true;
	}
	return false;
}

/* In clock ticks since boot, plus one; 0 if there is no such live process. */
static uint64_t start_time(uint64_t pid)
{
	scoped_free char *path = text_format("/proc/%u/stat", (unsigned int)pid);
	scoped_free char *stat = io_slurp_at(AT_FDCWD, path, 4096, NULL);
	const char *at = stat ? strrchr(stat, ')') : NULL;

	if (!at || text_starts(at, ") Z"))
		return 0;
	for (int field = 2; at && field < START_TIME_FIELD; field++)
		at = strchr(at + 1, ' ');
	return at ? strtoull(at, NULL, 10) + 1 : 0;
}

json_t *guest_caller(void)
{
	const uint64_t pid = (uint64_t)getppid();

	return json_build("{so so}", "pid", json_count(pid), "start", json_count(start_time(pid)));
}

bool guest_has_process(const json_t *guest)
{
	scoped_free char *text = io_slurp_at(AT_FDCWD, json_get_text(guest, "pid_file"), 64, NULL);

	const uint64_t started = text ? start_time(strtoull(text, NULL, 10)) : 0;
	struct timespec uptime;
	struct stat file;

	if (!started || clock_gettime(CLOCK_BOOTTIME, &uptime) < 0 ||
	    stat(json_get_text(guest, "pid_file"), &file) < 0)
		return started != 0;
	const int64_t age = clock_of(uptime) - (int64_t)started * (SECOND / sysconf(_SC_CLK_TCK));

	/* A process that is younger than the file only has the number of the one that wrote it. */
	return clock_wall() - age <= clock_of(file.st_mtim) + CLOCK_SLACK;
}

/* LXC listens on this abstract socket for as long as it runs a container. */
static bool has_monitor(const json_t *guest)
{
	const char *monitor = json_get_text(guest, "monitor");
	scoped_free char *sockets =
		*monitor ? io_slurp_at(AT_FDCWD, "/proc/net/unix", 64 * MIB, NULL) : NULL;

	return *monitor && (!sockets || strstr(sockets, monitor));
}

bool guest_has_links(const json_t *guest)
{
	struct if_nameindex *links = if_nameindex();
	bool found = !links;

	for (const struct if_nameindex *link = links; link && link->if_name; link++)
		found |= guest_owns_link(guest, link->if_name);
	if (links)
		if_freenameindex(links);
	return found;
}

/* Proxmox holds a VM's lock from before pre-start until the start has worked or failed. */
static bool is_starting(const json_t *guest)
{
	const json_t *caller = json_object_get(guest, "caller");
	scoped_fd int lock =
		open(json_get_text(guest, "lock_file"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (lock >= 0)
		return flock(lock, LOCK_SH | LOCK_NB) < 0;
	return json_get_count(caller, "start") &&
	       start_time(json_get_count(caller, "pid")) == json_get_count(caller, "start");
}

bool guest_is_surely_stopped(const json_t *guest, bool has_run)
{
	return !json_object_get(guest, "monitor") && guest_is_stopped(guest, has_run);
}

bool guest_is_stopped(const json_t *guest, bool has_run)
{
	/* In this order: a start that ends between the two tests has left a process to be seen. */
	return (has_run || !is_starting(guest)) && !guest_has_process(guest) &&
	       !has_monitor(guest) && !guest_has_links(guest);
}
