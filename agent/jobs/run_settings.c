#include "agent/jobs/run_settings.h"

#include <inttypes.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

/* For stopping the guest and reading its results. */
#define TIME_TO_FINISH MINUTE

static void add(struct config_section *section, const char *key, const char *text,
		unsigned int line)
{
	APPEND(section->values, section->count,
	       (struct config_value){ spec_find(key), text_copy(text), line });
}

void run_settings_make(struct run_settings *s, const struct config *config,
		       const struct config_job *job, size_t number, const json_t *labels)
{
	const unsigned int line = job->run.line;
	scoped_free char *ip = job_profile_ip(&job->profile, number);
	/* The job ends its run. Only if it has died does the run cut the guest off by itself. */
	scoped_free char *backstop =
		text_format("%" PRId64 "ms", (job->profile.timeout + TIME_TO_FINISH) / MILLISECOND);

	*s = (struct run_settings){ *config, { text_copy("*"), line } };
	s->config.guests = &s->section;
	s->config.guest_count = 1;
	s->config.guest_numbers = (struct map){ sizeof(size_t) };
	json_each_item(labels, i, label)
		add(&s->section, "label", json_as_text(label), line);
	for (size_t i = 0; i < job->run.count; i++) {
		const struct config_value *value = &job->run.values[i];

		add(&s->section, value->setting->key, value->text, value->line);
	}
	if (ip)
		add(&s->section, "ip", ip, line);
	add(&s->section, "rollover", "off", line);
	add(&s->section, "timeout", backstop, line);
	add(&s->section, "wait", backstop, line);
	add(&s->section, "grace", backstop, line);
}

void run_settings_free(struct run_settings *s)
{
	config_section_free(&s->section);
}

struct digest job_policy_hash(const struct config *config, const struct config_job *job)
{
	scoped_free char *path =
		io_absolute(config->folder, config_section_value(&job->run, "policy"));
	size_t len;
	scoped_free char *text = ini_read(path, &len, ERR_IGNORED);

	return text ? digest_of(text, len) : (struct digest){ "" };
}

struct digest job_fingerprint(const struct config *config, const struct config_job *job)
{
	const struct job_profile *p = &job->profile;
	scoped_json json_t *all =
		json_build("[s s o o o o I]", p->image_sha256, job_policy_hash(config, job).hex,
			   json_text(p->command), json_text(p->kernel), json_text(p->initrd),
			   json_text(p->cmdline), (json_int_t)p->command_timeout);
	scoped_free char *text = json_line(all);

	return digest_of(text, strlen(text));
}
