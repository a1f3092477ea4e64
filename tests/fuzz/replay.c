/* Runs the target on each file that is named, with no need for libFuzzer. */
#include <fcntl.h>

#include "core/io.h"
#include "core/mem.h"
#include "tests/fuzz/targets.h"

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		size_t len = 0;
		scoped_free char *data = io_slurp_at(AT_FDCWD, argv[i], SIZE_MAX / 2, &len);

		if (!data)
			return 1;
		LLVMFuzzerTestOneInput((const uint8_t *)data, len);
	}
	return 0;
}
