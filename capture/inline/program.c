#include "capture/inline/program.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/filter.h>
#include <sys/mman.h>

#include "core/embed.h"

EMBED(record_object, RECORD_OBJECT);

static int configure(struct inline_program *p, const struct program_request *request)
{
	const struct inline_settings settings = { request->snaplen, request->filter_len,
						  request->recorded_priority,
						  request->hold_verdict };
	struct bpf_map *constants = bpf_object__find_map_by_name(p->object, ".rodata");
	struct bpf_map *ring = bpf_object__find_map_by_name(p->object, "ring");

	if (!constants || !ring ||
	    bpf_map__set_initial_value(constants, &settings, sizeof(settings)) < 0)
		return -1;
	p->ring_size = UINT64_C(1) << (63 - __builtin_clzll(request->ring_size));
	return bpf_map__set_max_entries(ring, (uint32_t)p->ring_size);
}

static int store_filter(const struct inline_program *p, const struct program_request *request)
{
	const int map = bpf_object__find_map_fd_by_name(p->object, "filter");

	for (uint32_t i = 0; i < request->filter_len; i++) {
		if (bpf_map_update_elem(map, &i, &request->filter[i], BPF_ANY) < 0)
			return -1;
	}
	return 0;
}

int inline_program_load(struct inline_program *p, const struct program_request *request,
			struct err *e)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "tapwitness");
	const char *name = request->filter_len ? "tapwitness_filter" : "tapwitness";
	struct bpf_prog_info info = { 0 };

	/* It would print to the caller's terminal, also where recording goes on passively. */
	libbpf_set_print(NULL);
	*p = (struct inline_program){ bpf_object__open_mem(record_object, EMBED_SIZE(record_object),
							   &options) };
	struct bpf_program *code =
		p->object ? bpf_object__find_program_by_name(p->object, name) : NULL;

	if (!code || bpf_program__set_autoload(code, true) < 0 || configure(p, request) < 0)
		return err_set(e, errno, "libbpf cannot read the recording program");
	if (bpf_object__load(p->object) < 0)
		return err_set(e, errno, "the kernel refuses the recording program or its ring");
	p->fd = bpf_program__fd(code);
	p->ring_fd = bpf_object__find_map_fd_by_name(p->object, "ring");
	p->state_fd = bpf_object__find_map_fd_by_name(p->object, "state");
	void *state =
		mmap(NULL, sizeof(*p->state), PROT_READ | PROT_WRITE, MAP_SHARED, p->state_fd, 0);

	p->state = state == MAP_FAILED ? NULL : state;
	if (!p->state || store_filter(p, request) < 0 ||
	    bpf_obj_get_info_by_fd(p->fd, &info, &(uint32_t){ sizeof(info) }) < 0)
		return err_set(e, errno, "cannot set the recording program up");
	p->id = info.id;
	return 0;
}

void inline_program_close(struct inline_program *p)
{
	if (p->state) {
		p->state->closed = true;
		munmap(p->state, sizeof(*p->state));
	}
	bpf_object__close(p->object);
	*p = (struct inline_program){ 0 };
}
