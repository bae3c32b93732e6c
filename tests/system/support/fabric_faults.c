/* Preloaded into either end, this does what a fabric or a peer may. Variables name the faults. */
#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ORIGINAL(function) ((typeof(function) *)dlsym(RTLD_NEXT, #function))

/* STALL=FUNCTION and STALL_WHILE=FILE: that function waits as long as the file exists. */
static void stall(const char *function)
{
	const char *wanted = getenv("STALL"), *path = getenv("STALL_WHILE");

	if (!wanted || !path || strcmp(wanted, function) != 0)
		return;
	while (!access(path, F_OK))
		usleep(50000);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	stall(__func__);
	return ORIGINAL(rdma_create_event_channel)();
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	stall(__func__);
	return ORIGINAL(rdma_resolve_route)(id, timeout_ms);
}

/* REFUSE=DEVICE: it registers no memory. */
static bool refuses(const struct ibv_pd *pd)
{
	const char *name = getenv("REFUSE");

	errno = EIO;
	return name && !strcmp(name, pd->context->device->name);
}

/* NOTE_KEY_IN=FILE: the key and the address of the latest region that the peer may write to. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned access)
{
	struct ibv_mr *region =
		refuses(pd) ? NULL : ORIGINAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
	const char *path = getenv("NOTE_KEY_IN");
	FILE *note = path && region && (access & IBV_ACCESS_REMOTE_WRITE) ? fopen(path, "w") : NULL;

	if (note) {
		fprintf(note, "%u %lu\n", region->rkey, (unsigned long)iova);
		fclose(note);
	}
	return region;
}

/* WRITE_EARLY="KEY ADDRESS": writes there on accepting, ahead of any handshake. */
int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	static const char text[] = "too early";
	struct ibv_sge piece = { (uintptr_t)text, sizeof(text) - 1 };
	struct ibv_send_wr *refused, request = { .sg_list = &piece,
						 .num_sge = 1,
						 .opcode = IBV_WR_RDMA_WRITE,
						 .send_flags = IBV_SEND_INLINE };
	int error = ORIGINAL(rdma_accept)(id, conn_param);
	char *target = getenv("WRITE_EARLY");

	if (error || !target)
		return error;
	request.wr.rdma.rkey = strtoul(target, &target, 10);
	request.wr.rdma.remote_addr = strtoull(target, NULL, 10);
	if (!ibv_post_send(id->qp, &request, &refused))
		fputs("fault: wrote early\n", stderr);
	return 0;
}

static int (*provider_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int post_damaged(struct ibv_qp *pair, struct ibv_send_wr *chain,
			struct ibv_send_wr **refused)
{
	static _Atomic long writes;

	for (const struct ibv_send_wr *request = chain; request; request = request->next) {
		if (request->opcode == IBV_WR_RDMA_WRITE && request->sg_list->length >= 512 << 10 &&
		    ++writes == strtol(getenv("DAMAGE_WRITE") ?: "", NULL, 10))
			*(char *)(uintptr_t)request->sg_list->addr ^= 1;
	}
	return provider_post_send(pair, chain, refused);
}

/* DAMAGE_WRITE=N: flips a bit in the Nth large RDMA WRITE, which is posted through this table. */
int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_context_ops *operations = &id->verbs->ops;

	if (getenv("DAMAGE_WRITE") && operations->post_send != post_damaged) {
		provider_post_send = operations->post_send;
		operations->post_send = post_damaged;
	}
	return ORIGINAL(rdma_create_qp)(id, pd, qp_init_attr);
}
