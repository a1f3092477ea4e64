#include "cli/filter_flags.h"

#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/summary/verdict.h"

static int add_verdict(struct run_filter *filter, const char *text, struct err *e)
{
	scoped_free char *spaced = text_lower(text_copy(text));

	for (char *at = spaced; (at = strpbrk(at, "-_"));)
		*at = ' ';
	for (enum verdict_level level = SUSPICIOUS; level <= NO_RED_FLAGS; level++) {
		if (text_equal(verdict_name(level), spaced)) {
			names_add(&filter->verdicts, spaced);
			return 0;
		}
	}
	return err_usage(e, "write suspicious, needs-a-look, not-analysed or no-red-flags");
}

int cli_add_guests(struct run_filter *filter, const char *glob, struct err *e)
{
	names_add(&filter->guests, glob);
	return strpbrk(glob, "*?[") ? 0 : name_check(glob, "guest name", e);
}

static int read_flag(const struct given_flag *flag, struct run_filter *filter, struct err *e)
{
	if (text_equal(flag->name, "since"))
		return run_filter_parse_time(flag->value, false, &filter->since, e);
	if (text_equal(flag->name, "until"))
		return run_filter_parse_time(flag->value, true, &filter->until, e);
	if (text_equal(flag->name, "guest"))
		return cli_add_guests(filter, flag->value, e);
	return text_equal(flag->name, "verdict") ? add_verdict(filter, flag->value, e) : 0;
}

int cli_read_filter(const struct call *call, struct run_filter *filter, struct err *e)
{
	*filter = (struct run_filter){ .until = NEVER };
	for (size_t i = 0; i < call->flag_count; i++) {
		if (read_flag(&call->flags[i], filter, e) < 0)
			return err_wrap(e, "--%s", call->flags[i].name);
	}
	return filter->since > filter->until ? err_usage(e, "--since is after --until") : 0;
}
