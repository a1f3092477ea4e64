#include "agent/supervisor/launch_recovery.h"

#include <errno.h>

#include "agent/host/action.h"
#include "agent/host/rules_record.h"
#include "agent/host/systemd.h"
#include "agent/supervisor/recover.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

/* A folder that cannot be read counts, so that the salvage says what is wrong with it. */
static bool needs_salvage(const struct spool *spool, const char *name)
{
	scoped_names struct names runs = { 0 };

	if (run_lock_is_live(spool, name))
		return false;
	return spool_journals(spool, name, SPOOL_JOURNAL_SUFFIX, &runs, ERR_IGNORED) < 0 ||
	       spool_journals(spool, name, SPOOL_SEALED_SUFFIX, &runs, ERR_IGNORED) < 0 ||
	       runs.count || rules_record_is_stale(spool, name);
}

static bool another_needs_salvage(const struct spool *spool, const char *except)
{
	scoped_names struct names guests = { 0 };
	struct err e;

	if (spool_guests(spool, "run", &guests, &e) < 0)
		log_error(&e);
	for (size_t i = 0; i < guests.count; i++) {
		if (!text_equal(guests.items[i], except) && needs_salvage(spool, guests.items[i]))
			return true;
	}
	return false;
}

/* A mere child would be killed with the unit of the hook or of the hypervisor. */
static bool start_in_unit(const struct names *command)
{
	static const char *const properties[] = { "Description=tapwitness salvage of dead runs",
						  "SyslogIdentifier=tapwitness",
						  "NoNewPrivileges=yes", NULL };
	scoped_names struct names argv = { 0 };
	struct run_id id;

	if (spool_new_id(&id, ERR_IGNORED) < 0)
		return false;
	scoped_free char *unit = text_format("tapwitness-salvage-%s.service", id.text);

	systemd_run_argv(&argv, unit, properties, command);
	return action_run(&argv) == 0;
}

void launch_recovery(const struct spool *spool, const char *except)
{
	scoped_names struct names command = { 0 };

	if (!another_needs_salvage(spool, except))
		return;
	scoped_free char *program = realpath("/proc/self/exe", NULL);

	if (!program) {
		log_line(
			"dead runs are left to 'tapwitness cleanup', since this program's own file "
			"cannot be found: %s",
			strerror(errno));
		return;
	}
	names_add(&command, program);
	names_add(&command, LAUNCH_RECOVER);
	names_add(&command, spool->path);
	names_add(&command, except);
	names_format(&command, "%u", (unsigned int)spool->group);
	if (!systemd_can_host(spool->path) || !start_in_unit(&command))
		action_detach("the salvage of dead runs", &command, except);
}

enum status launch_recovery_main(const char *state, const char *except, const char *group)
{
	struct spool spool;
	uint64_t gid = 0;
	struct err e;
	enum status status = STATUS_OK;

	log_to_syslog("salvage");
	if (spool_init(&spool, state, NULL, &e) < 0 ||
	    units_number(group, 0, SPOOL_NO_GROUP, &gid, &e) < 0) {
		status = log_error(&e);
	} else {
		spool.group = (gid_t)gid;
		recover_others(&spool, except);
	}
	spool_free(&spool);
	return status;
}
