#include "evidence/input_lines.h"

#include <limits.h>
#include <stdio.h>

#include "core/json.h"
#include "evidence/unpack.h"

#define LINE_LEN_MAX (1024 * 1024)

int input_each_line(const struct input_reader *input, const char *file, input_visitor *visit,
		    void *context, bool *torn, struct err *e)
{
	static char line[LINE_LEN_MAX];
	scoped_unpack struct unpack *in = unpack_open(input, file, UNPACK_NEVER, e);
	int others = 0;

	if (!in)
		return -1;
	while (fgets(line, sizeof(line), unpack_stream(in))) {
		scoped_json json_t *object = json_loads(line, 0, NULL);

		if (json_is_object(object))
			visit(context, object);
		else if (torn && feof(unpack_stream(in)))
			*torn = !input->live;
		else if (!(input->live && feof(unpack_stream(in))) && others < INT_MAX)
			others++;
	}
	return unpack_trouble(in) ? err_set(e, 0, "cannot read %s: %s", file, unpack_trouble(in))
				  : others;
}
