#include "tests/fuzz/targets.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/io.h"
#include "core/mem.h"
#include "core/text.h"

int fuzz_file(struct cursor input)
{
	return io_memory_file(input.at, input.left);
}

char *fuzz_text(struct cursor input)
{
	char *text = mem_zeroed(input.left + 1, 1);

	cursor_copy(&input, text, input.left);
	return text;
}

struct cursor fuzz_take_part(struct cursor *input)
{
	const size_t len = cursor_be16(input);

	return cursor_take_some(input, len);
}

char *fuzz_take_message(struct cursor *input, size_t *len)
{
	struct cursor part = fuzz_take_part(input);

	if (!part.left || part.left > *len)
		*len = part.left;

	char *message = mem_zeroed(*len + 1, 1);

	cursor_copy(&part, message, part.left);
	return message;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	(void)status, (void)kind, (void)walk;
	return remove(path);
}

void fuzz_remove(const char *path)
{
	nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void remove_folder(void)
{
	fuzz_remove(fuzz_folder());
}

const char *fuzz_folder(void)
{
	static char folder[] = "/dev/shm/tapwitness-fuzz-XXXXXX";
	static bool made;

	if (!made)
		must(mkdtemp(folder) && atexit(remove_folder) == 0);
	made = true;
	return folder;
}

char *fuzz_put(const char *name, struct cursor input)
{
	char *path = text_format("%s/%s", fuzz_folder(), name);

	for (char *slash = path + strlen(fuzz_folder()); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		(void)mkdir(path, 0700);
		*slash = '/';
	}
	scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	must(fd >= 0 && io_write(fd, input.at, input.left) == 0);
	return path;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	const struct target_entry *const lists[] = { decoder_targets,    gateway_targets,
						     service_targets,    relay_targets,
						     settings_targets,   storage_targets,
						     supervisor_targets, job_targets,
						     record_targets };
	const char *name = getenv("FUZZ_TARGET");

	for (size_t i = 0; name && i < ARRAY_LEN(lists); i++) {
		for (const struct target_entry *target = lists[i]; target->name; target++) {
			if (text_equal(target->name, name)) {
				target->run(cursor_of(data, len));
				return 0;
			}
		}
	}
	abort();
}
