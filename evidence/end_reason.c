#include "evidence/end_reason.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

const char *end_reason_words(const json_t *manifest)
{
	static const char *const words[][2] = {
		{ "interface_gone", "its taps went" },
		{ "deadline", "its deadline came" },
		{ "stop", "it was stopped" },
		{ "signal", "a signal came" },
		{ "command_exit", "COMMAND exited" },
		{ "rollover", "it rolled over" },
		{ "job_ended", "its job ended" },
		{ "job_failed", "its job failed" },
		{ "interrupted", "it was interrupted" },
		{ "no_interface", "the wait for a tap ran out" },
		{ "command_failed", "COMMAND failed to start" },
		{ "recorder_failed", "the recorder failed" },
		{ "firewall_failed", "the firewall failed" },
	};
	const char *code = json_get_text(manifest, "end_reason");

	for (size_t i = 0; i < ARRAY_LEN(words); i++) {
		if (text_equal(code, words[i][0]))
			return words[i][1];
	}
	return code;
}
