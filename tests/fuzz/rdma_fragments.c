/*
 * The receiving half of an RDMA link, under a made-up device whose completions come from the input.
 * Messages must come out as they were sent, and each receive must be posted again exactly once.
 */
#include "proto/link/rdma.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/chance.h"

#define RECEIVE_BIT (1ULL << 63)
#define FRAGMENTS_MAX 1024

static struct device {
	struct input *input;
	struct rdma_link *rdma;
	bool taken[LINK_WINDOW_MIN];
	unsigned fragments, repeats;
	uint8_t size, more;

	/* The messages one after another, and where each ends. */
	size_t ends[FRAGMENTS_MAX], sent_size, delivered_size;
	unsigned sent, delivered;
	bool misbehaved;
} device;

static uint8_t noise[FRAGMENTS_MAX * LINK_FRAGMENT_SIZE];

static struct ibv_wc take_fragment(void)
{
	unsigned index = device.fragments++ % LINK_WINDOW_MIN;
	uint8_t *cell = device.rdma->cells + (RDMA_SEND_CELLS + index) * RDMA_CELL_SIZE;
	size_t length;

	if (!device.repeats--) {
		device.size = RDMA_CELL_SIZE - take_below(device.input, RDMA_CELL_SIZE + 1);
		device.more = take_below(device.input, 3);
		device.repeats = take_below(device.input, 100);
	}
	assert(!device.taken[index] && "a receive was not posted again");
	device.taken[index] = true;
	length = MAX(device.size, 1) - 1;
	cell[0] = device.more;
	memcpy(cell + 1, noise + device.sent_size, length);
	device.sent_size += length;
	device.misbehaved |=
		!length || device.sent_size - (device.sent ? device.ends[device.sent - 1] : 0) >
				   LINK_MESSAGE_MAX;
	if (!device.more && !device.misbehaved)
		device.ends[device.sent++] = device.sent_size;
	return (struct ibv_wc){ .wr_id = RECEIVE_BIT | index, .byte_len = device.size };
}

static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
	int count = 0;

	while (count < capacity && device.fragments < FRAGMENTS_MAX &&
	       (device.input->left || device.repeats))
		completions[count++] = take_fragment();
	return count;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
	for (; request; request = request->next) {
		assert(device.taken[request->wr_id & ~RECEIVE_BIT]);
		device.taken[request->wr_id & ~RECEIVE_BIT] = false;
	}
	return 0;
}

static void received(struct link *link, const void *message, size_t size)
{
	assert(device.delivered < device.sent &&
	       !memcmp(message, noise + device.delivered_size, size));
	device.delivered_size += size;
	assert(device.delivered_size == device.ends[device.delivered]);
	device.delivered++;
}

FUZZ(input)
{
	static struct ibv_context context = { .ops = { .poll_cq = poll_cq,
						       .post_recv = post_recv } };
	static const struct link_events events = { .received = received };
	struct rdma_link *rdma = to_rdma(link_create(LINK_RDMA));
	struct loop loop = {};

	if (!noise[0] && !noise[1])
		chance_fill(noise, sizeof(noise));
	device = (struct device){ input, rdma };
	list_init(&loop.tasks);
	list_init(&loop.pollers);
	list_init(&rdma->poller.entry);
	rdma->link.owner = (struct link_owner){ &loop, NULL, &events };
	rdma->id = &(struct rdma_cm_id){ .qp = &(struct ibv_qp){ .context = &context } };
	rdma->cq = &(struct ibv_cq){ .context = &context };
	rdma->cell_region = &(struct ibv_mr){};
	rdma->cells = malloc((RDMA_SEND_CELLS + LINK_WINDOW_MIN) * RDMA_CELL_SIZE);

	while (!rdma->link.broken && rdma_queue_poll(rdma))
		;
	assert(device.delivered == device.sent && rdma->link.broken == device.misbehaved);
	free(rdma->cells);
	free(rdma);
}
