#include "upload/s3/credentials.h"

#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <unistd.h>

#include "core/config/ini.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "upload/s3/credentials_file.h"

#define PARTS 3
#define TOKEN 2
#define SYSTEMD_FILE "aws_credentials"

/* The token has an older name too, which botocore prefers. */
static const char *const variables[] = { "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
					 "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN" };

static char **part(struct credentials *credentials, size_t index)
{
	if (index == 0)
		return &credentials->id;
	return index == 1 ? &credentials->secret : &credentials->token;
}

/* index is that of a variable. */
static void set_part(struct credentials *credentials, size_t index, const char *value)
{
	scoped_free char *copy = text_replace(value ? value : "", "\xef\xbb\xbf", "");
	const char *trimmed = text_trim(copy);

	if (index > TOKEN && !*trimmed)
		return;
	free(*part(credentials, index));
	*part(credentials, index) = *trimmed ? text_copy(trimmed) : NULL;
}

static const char *environment(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

/* Returns 1 for a whole set and 0 for none. Half of one must not fall through to another key. */
static int judge(struct credentials *credentials, const char *source, struct err *e)
{
	if (!credentials->id && !credentials->secret)
		return 0;
	for (size_t i = 0; i < PARTS; i++) {
		const char *value = *part(credentials, i);

		if (!value && i != TOKEN)
			return err_set(e, 0, "%s lacks %s", source, variables[i]);
		for (; value && *value; value++) {
			if (i == 1 ? iscntrl((unsigned char)*value)
				   : !isgraph((unsigned char)*value))
				return err_set(
					e, 0,
					"%s in %s has a blank or unprintable character inside it",
					variables[i], source);
		}
	}
	return 1;
}

static int from_file(struct credentials *credentials, const char *path, const char *profile,
		     struct err *e)
{
	scoped_free char *source = text_format("the profile [%s] of %s", profile, path);
	scoped_json json_t *settings = credentials_file_read(path, profile, e);

	if (!settings)
		return -1;
	for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
		scoped_free char *key = text_lower(text_copy(variables[i]));

		set_part(credentials, i, json_get_text(settings, key));
	}
	const int found = judge(credentials, source, e);

	return found ? found : err_set(e, 0, "there is no aws_access_key_id in %s", source);
}

static int from_environment(struct credentials *credentials, struct err *e)
{
	for (size_t i = 0; i < ARRAY_LEN(variables); i++)
		set_part(credentials, i, getenv(variables[i]));
	return judge(credentials, "the environment", e);
}

static int from_systemd(struct credentials *credentials, const char *profile, struct err *e)
{
	const char *folder = environment("CREDENTIALS_DIRECTORY");

	if (!folder)
		return 0;
	scoped_free char *whole = text_format("%s/" SYSTEMD_FILE, folder);

	if (access(whole, F_OK) == 0)
		return from_file(credentials, whole, profile, e);
	for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
		scoped_free char *path = text_format("%s/%s", folder, variables[i]);

		if (access(path, F_OK) < 0)
			text_lower(path + strlen(folder));
		scoped_free char *value = ini_read(path, NULL, e);

		if (!value && e->code != ENOENT)
			return -1;
		set_part(credentials, i, value);
	}
	return judge(credentials, "systemd's credentials", e);
}

static char *usual_file(void)
{
	const struct passwd *user = getpwuid(geteuid());
	const char *own_home = user ? user->pw_dir : "/";
	const char *home = environment("HOME") ? environment("HOME") : own_home;
	const char *named = environment("AWS_SHARED_CREDENTIALS_FILE");

	/* No shell has seen a unit's Environment=. */
	if (named && text_starts(named, "~/"))
		return text_format("%s%s", home, named + 1);
	return named ? text_copy(named) : text_format("%s/.aws/credentials", home);
}

static int search(struct credentials *credentials, const struct store_settings *store,
		  struct err *e)
{
	const char *profile = store->profile ? store->profile : environment("AWS_PROFILE");
	scoped_free char *usual = usual_file();
	int found = 0;

	profile = profile ? profile : environment("AWS_DEFAULT_PROFILE");
	profile = profile ? profile : "default";
	if (store->credentials_file)
		return from_file(credentials, store->credentials_file, profile, e);
	if ((!store->profile && (found = from_environment(credentials, e))) ||
	    (found = from_systemd(credentials, profile, e)))
		return found;
	set_part(credentials, TOKEN, NULL);
	if (access(usual, F_OK) == 0)
		return from_file(credentials, usual, profile, e);
	return err_set(e, 0,
		       "there are no credentials for the store; set AWS_ACCESS_KEY_ID and "
		       "AWS_SECRET_ACCESS_KEY, or credentials_file in [s3], or write %s",
		       usual);
}

int credentials_load(struct credentials *credentials, const struct store_settings *store,
		     struct err *e)
{
	*credentials = (struct credentials){ 0 };
	if (search(credentials, store, e) > 0)
		return 0;
	e->status = STATUS_USAGE;
	return -1;
}

char *credentials_scrub(const struct credentials *credentials, const char *text)
{
	scoped_free char *no_token = credentials->token
					     ? text_replace(text, credentials->token, "[token]")
					     : text_copy(text);
	scoped_free char *no_secret = text_replace(no_token, credentials->secret, "[secret]");

	return text_replace(no_secret, credentials->id, "[key id]");
}

void credentials_free(struct credentials *credentials)
{
	for (size_t i = 0; i < PARTS; i++)
		set_part(credentials, i, NULL);
}
