/*
 * Preloaded into either end, this counts what is posted to its RDMA device. The counts lie in the
 * file $PENSTOCK_BENCH_COUNTS, where they can be read while it runs.
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct counts {
	_Atomic uint64_t writes, sends, signalled, send_doorbells, receives, receive_doorbells,
		arms;
} * counts;

static struct ibv_context_ops provider;

__attribute__((constructor)) static void map_counts(void)
{
	int file = open(getenv("PENSTOCK_BENCH_COUNTS") ?: "", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (file < 0 || ftruncate(file, sizeof(*counts)))
		err(1, "PENSTOCK_BENCH_COUNTS");
	counts = mmap(NULL, sizeof(*counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (counts == MAP_FAILED)
		err(1, "mmap");
	close(file);
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *chain, struct ibv_send_wr **refused)
{
	counts->send_doorbells++;
	for (const struct ibv_send_wr *request = chain; request; request = request->next) {
		counts->writes += request->opcode == IBV_WR_RDMA_WRITE;
		counts->sends += request->opcode != IBV_WR_RDMA_WRITE;
		counts->signalled += !!(request->send_flags & IBV_SEND_SIGNALED);
	}
	return provider.post_send(pair, chain, refused);
}

static int post_receive(struct ibv_qp *pair, struct ibv_recv_wr *chain,
			struct ibv_recv_wr **refused)
{
	counts->receive_doorbells++;
	for (const struct ibv_recv_wr *request = chain; request; request = request->next)
		counts->receives++;
	return provider.post_recv(pair, chain, refused);
}

static int arm(struct ibv_cq *queue, int solicited_only)
{
	counts->arms++;
	return provider.req_notify_cq(queue, solicited_only);
}

/* The verbs of the data path are inline calls through the device's table, so that is changed. */
int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	typeof(rdma_create_qp) *original = dlsym(RTLD_NEXT, "rdma_create_qp");
	struct ibv_context_ops *operations = &id->verbs->ops;

	if (operations->post_send != post_send) {
		provider = *operations;
		operations->post_send = post_send;
		operations->post_recv = post_receive;
		operations->req_notify_cq = arm;
	}
	return original(id, pd, qp_init_attr);
}
