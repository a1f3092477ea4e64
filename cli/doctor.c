#include "agent/doctor/doctor.h"

#include <stdio.h>

#include "agent/doctor/libvirt_hooks.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/text.h"

static void print_finding(const json_t *finding)
{
	const char *level = json_get_text(finding, "level");

	printf("%-8s %-13s", text_equal(level, "problem") ? "PROBLEM" : level,
	       json_get_text(finding, "check"));
	cli_print_field(json_get_text(finding, "guest"), 0);
	printf("%s", *json_get_text(finding, "guest") ? ": " : "");
	cli_print_field(json_get_text(finding, "text"), 0);
	if (*json_get_text(finding, "remedy"))
		printf("\n%22s-> %s", "", json_get_text(finding, "remedy"));
	putchar('\n');
}

static int doctor(struct call *call, struct err *e)
{
	scoped_json json_t *findings = json_build("[]");
	struct doctor d = { &call->config, &call->spool, NULL, findings };

	(void)e;
	if (call->config_error)
		doctor_say(&d, LEVEL_PROBLEM, "config",
			   "mend it; no hooked guest can start until then", "%s",
			   call->config_error->text);
	doctor_check_host(&d);
	if (call->config_error) {
		doctor_check_libvirt_hooks(&d);
	} else {
		const char *name = call->name;
		const bool names_job = doctor_check_jobs(&d, name) && name;

		if (!names_job)
			doctor_check_guests(&d, name);
		doctor_check_backlog(&d);
	}
	/* Last, since opening the store confines this process. */
	if (!call->config_error && cli_flag(call, "store"))
		doctor_check_store(&d);

	scoped_json json_t *all =
		json_build("{sb sO}", "ok", d.status == STATUS_OK, "findings", findings);

	if (cli_flag(call, "json"))
		cli_print_json(all);
	for (size_t i = 0; !cli_flag(call, "json") && i < json_array_size(findings); i++)
		print_finding(json_array_get(findings, i));
	return (int)d.status;
}

const struct verb verb_doctor = {
	.name = "doctor",
	.operands = "[NAME]",
	.operand_help = OPERANDS({ "NAME", "a guest's name, or a job profile's" }),
	.summary = "Find what would make a run fail, or only seem to work",
	.details = "Checks the host, and NAME or every managed guest, and gives a remedy for each "
		   "finding. Exits 3 for a problem, and else 4 if something could not be checked.",
	.flags = FLAGS(
		{ "store", NULL, "also write to the store, read it back, and check its rules" },
		{ FLAG_JSON }),
	.guest_name = GUEST_NAME_OPTIONAL,
	.lenient = true,
	.run = doctor,
};
