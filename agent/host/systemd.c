#include "agent/host/systemd.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

static bool is_booted(void)
{
	return access("/run/systemd/system/", F_OK) == 0;
}

static bool same_file(const char *a, const char *b)
{
	struct stat first;
	struct stat second;

	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

bool systemd_can_host(const char *state)
{
	scoped_free char *seen_by_init = text_format("/proc/1/root%s", state);

	return is_booted() && same_file("/proc/self/ns/net", "/proc/1/ns/net") &&
	       same_file(state, seen_by_init);
}

bool systemd_is_hosting(void)
{
	return is_booted() && getenv("INVOCATION_ID");
}

/* systemd expands $NAME in a command line, and takes $$ for a dollar. */
static void add_literal(struct names *argv, const char *word)
{
	scoped_free char *escaped = text_replace(word, "$", "$$");

	names_add(argv, escaped);
}

void systemd_run_argv(struct names *argv, const char *unit, const char *const *properties,
		      const struct names *command)
{
	static const char *const start[] = { "systemd-run", "--quiet", "--collect",
					     "--no-ask-password", "--unit" };

	for (size_t i = 0; i < ARRAY_LEN(start); i++)
		names_add(argv, start[i]);
	names_add(argv, unit);
	for (; *properties; properties++) {
		names_add(argv, "--property");
		names_add(argv, *properties);
	}
	names_add(argv, "--");
	names_add(argv, command->items[0]);
	for (size_t i = 1; i < command->count; i++)
		add_literal(argv, command->items[i]);
}

void systemd_notify_ready(void)
{
	static const char ready[] = "READY=1";
	const char *path = getenv("NOTIFY_SOCKET");
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (!path || !TEXT_PUT(address.sun_path, "%s", path))
		return;
	if (path[0] == '@')
		address.sun_path[0] = '\0';
	scoped_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (sendto(fd, ready, strlen(ready), MSG_NOSIGNAL, (const struct sockaddr *)&address,
		   (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path))) < 0)
		log_line("cannot tell systemd that the run is armed");
}
