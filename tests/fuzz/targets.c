#include "tests/fuzz/targets.h"

#include <stdlib.h>

#include "core/io.h"
#include "core/mem.h"
#include "core/text.h"

int fuzz_file(struct cursor input)
{
	return io_memory_file(input.at, input.left);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	const struct target_entry *const lists[] = { decoder_targets, gateway_targets };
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
