#include "agent/init/draft_install.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/config/ini.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define NEW_FILE_MODE 0644

/* Adds the file's bytes. Returns 1, 0 if it is missing, or -1. */
static int read_if_there(const char *path, struct buffer *content, struct err *e)
{
	size_t len;
	scoped_free char *data = ini_read(path, &len, e);

	if (!data)
		return e->code == ENOENT ? 0 : -1;
	buffer_add(content, data, len);
	return 1;
}

/* A link stays a link, and a file keeps its mode and its owner. */
static int replace(const char *path, const char *data, size_t len, struct err *e)
{
	scoped_free char *resolved = realpath(path, NULL);
	scoped_free char *target = io_absolute(NULL, resolved ? resolved : path);
	scoped_free char *parent = io_parent(target);
	scoped_fd int folder = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	const char *name = strrchr(target, '/') + 1;
	struct stat old = { .st_mode = S_IFREG | NEW_FILE_MODE };
	const bool existed = stat(target, &old) == 0;

	if (!S_ISREG(old.st_mode))
		return err_usage(e, "%s is not a plain file", path);
	if (folder < 0 || io_replace_bytes(folder, name, data, len, old.st_mode & 0777, true) < 0 ||
	    (existed && fchownat(folder, name, old.st_uid, old.st_gid, 0) < 0))
		return err_set(e, errno, "cannot write %s", path);
	return 0;
}

/* Whether the section has the draft's settings, however it is laid out and whatever it adds. */
static bool is_drafted(const struct config_section *section, const struct draft *draft)
{
	scoped_free char *settings = text_copy(strchr(draft->section, '\n') + 1);
	scoped_names struct names lines = { 0 };

	for (const struct config_value *v = section->values; v < section->values + section->count;
	     v++)
		names_format(&lines, "%s = %s", v->setting->key, v->text);
	for (char *rest = settings; *rest;) {
		if (!names_has(&lines, strsep(&rest, "\n")))
			return false;
	}
	return true;
}

/* Returns 1 if the file's content has to be written, 0 if it has the section already, or -1. */
static int add_section(struct buffer *content, const struct draft *draft, const char *path,
		       struct err *e)
{
	scoped_config struct config config = { 0 };
	const int is_there = read_if_there(path, content, e);

	/* Loaded anew, since another init may have come first. */
	if (is_there < 0 || (is_there && config_load(&config, path, e) < 0))
		return -1;
	const struct config_section *own = is_there ? config_guest(&config, draft->title) : NULL;

	if (own && text_equal(own->name, draft->title)) {
		if (is_drafted(own, draft))
			return 0;
		return err_set(
			e, 0,
			"%s:%u has a section for %s already; remove it, or leave out --write "
			"and take what you need",
			path, own->line, draft->title);
	}
	/* The file's last line may lack its end. */
	scoped_free char *text = text_format("%s%s", content->len ? "\n" : "", draft->section);
	scoped_buffer struct buffer section = { 0 };

	if (ini_encode_like(content, text, &section, e) < 0)
		return -1;
	buffer_add(content, section.data, section.len);
	if (content->len > INI_FILE_MAX)
		return err_set(e, 0, "the section would take %s past its limit of 4 MiB", path);
	return 1;
}

int draft_install(const struct draft *draft, const char *config_path, struct err *e)
{
	scoped_free char *parent = io_parent(draft->policy_path);
	scoped_buffer struct buffer config = { 0 };
	scoped_buffer struct buffer policy = { 0 };

	if (mkdir(parent, 0755) < 0 && errno != EEXIST)
		return err_set(e, errno, "cannot make %s", parent);
	scoped_fd int folder = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder < 0 || flock(folder, LOCK_EX) < 0)
		return err_set(e, errno, "cannot lock %s", parent);
	const int lacks_section = add_section(&config, draft, config_path, e);

	if (lacks_section < 0)
		return -1;
	const int has_policy = read_if_there(draft->policy_path, &policy, e);

	if (has_policy < 0)
		return -1;
	if (has_policy && (policy.len != strlen(draft->policy) ||
			   memcmp(policy.data, draft->policy, policy.len) != 0))
		return err_set(
			e, 0,
			"%s is there already, with other content; move it away, or leave out "
			"--write and take what you need",
			draft->policy_path);
	/* The policy comes first, since a section without it would veto the guest's start. */
	if (!has_policy && replace(draft->policy_path, draft->policy, strlen(draft->policy), e) < 0)
		return -1;
	log_line(has_policy ? "%s is as it should be" : "wrote %s", draft->policy_path);
	if (lacks_section && replace(config_path, config.data, config.len, e) < 0)
		return -1;
	log_line(lacks_section ? "added the section to %s" : "%s has the section", config_path);
	return 0;
}
