#include "gateway/shared/gateway_state.h"

#include <inttypes.h>

#include "core/amount.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/text.h"
#include "core/units.h"

#define QUESTION_BURST (2 * SECOND)
#define REPEAT_RATE 5000

static bool is_within_rate(int64_t *until, uint64_t rate)
{
	const int64_t now = clock_steady();
	const int64_t from = *until > now ? *until : now;

	if (from - now >= QUESTION_BURST)
		return false;
	*until = from + SECOND / (int64_t)rate;
	return true;
}

bool gateway_takes_question(struct gateway_state *state)
{
	return is_within_rate(&state->asked_until, state->policy.gateway_settings.dns_rate);
}

bool gateway_takes_repeat(struct gateway_state *state)
{
	return is_within_rate(&state->repeated_until, REPEAT_RATE);
}

struct known_name *gateway_admit_name(struct gateway_state *state, const char *name,
				      struct access_decision *decision)
{
	const uint64_t most = state->policy.gateway_settings.dns_names;
	struct known_name *known = map_find_text(&state->names, name);

	if (known)
		return known;
	if (state->usage->names - state->usage->names_before_reset >= most) {
		access_set(decision, ACCESS_REFUSED, "dns_names",
			   "dns_names = %" PRIu64 " is used up", most);
		return NULL;
	}
	if (state->usage->names >= GATEWAY_DNS_NAMES_MAX) {
		access_set(decision, ACCESS_REFUSED, "dns_names",
			   "a run has at most %d names; start a new one", GATEWAY_DNS_NAMES_MAX);
		return NULL;
	}
	if (state->policy.mode != MODE_SIMULATED &&
	    !access_log_write(&state->log, "lookup",
			      json_build("{so}", "name", access_log_text(name)), decision, false)) {
		access_log_refuse(decision);
		return NULL;
	}
	text_put(state->usage->admitted[state->usage->names], sizeof(*state->usage->admitted), "%s",
		 name);
	known = map_add_text(&state->names, name, NULL);
	known->number = (uint32_t)state->usage->names++;
	return known;
}

static uint64_t used_now(const struct gateway_state *state, enum cap cap)
{
	return gateway_used(state->usage, &state->policy.gateway_settings, cap, clock_steady());
}

void gateway_spend(struct gateway_state *state, enum cap cap, uint64_t bytes)
{
	const uint64_t used = used_now(state, cap);

	if (!used)
		state->usage->first_used[cap] = clock_steady();
	state->usage->used[cap] = used + bytes;
}

uint64_t gateway_left(const struct gateway_state *state, enum cap cap)
{
	return amount_minus(state->policy.gateway_settings.caps[cap], used_now(state, cap));
}

void gateway_refuse_for_cap(const struct gateway_state *state, enum cap cap,
			    struct access_decision *decision)
{
	const struct gateway_settings *settings = &state->policy.gateway_settings;
	const int64_t period = settings->cap_periods[cap];

	state->usage->refused[cap]++;
	access_set(decision, ACCESS_REFUSED, cap_name(cap), "%s = %s%s%s", cap_name(cap),
		   units_format_size(settings->caps[cap]).text, period ? "/" : "",
		   period ? units_format_duration(period).text : "");
}
