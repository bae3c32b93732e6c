/*
 * The data path of an RDMA link. A payload is an RDMA WRITE straight from the sender's region, and
 * its message a SEND behind it: on one queue pair, the SEND's completion at the receiver proves the
 * WRITE to be in place. That holds on InfiniBand, RoCE and iWARP alike.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "proto/link/rdma.h"

#define POLL_BATCH 32
#define RECEIVE_BIT (1ULL << 63)

/* Sends without a payload are signalled only now and then, to free their cells. */
#define SIGNAL_INTERVAL 32U

_Static_assert(SIGNAL_INTERVAL + howmany(LINK_MESSAGE_MAX, LINK_FRAGMENT_SIZE) <= RDMA_SEND_CELLS,
	       "the longest message must fit beside the unsignalled ones");

/* Work requests that go to the NIC with one doorbell. Each cell may have a WRITE before it. */
struct send_chain {
	struct ibv_send_wr requests[2 * RDMA_SEND_CELLS];
	struct ibv_sge pieces[2 * RDMA_SEND_CELLS];
	unsigned count;
};

static uint8_t *receive_cell(struct rdma_link *rdma, unsigned index)
{
	return rdma->cells + (RDMA_SEND_CELLS + index) * RDMA_CELL_SIZE;
}

static int post_receives(struct rdma_link *rdma, const unsigned *cells, unsigned count)
{
	struct ibv_recv_wr requests[POLL_BATCH], *refused;
	struct ibv_sge pieces[POLL_BATCH];

	for (unsigned i = 0; i < count; i++) {
		pieces[i] = (struct ibv_sge){ (uintptr_t)receive_cell(rdma, cells[i]),
					      RDMA_CELL_SIZE, rdma->cell_region->lkey };
		requests[i] = (struct ibv_recv_wr){
			.wr_id = RECEIVE_BIT | cells[i],
			.next = i + 1 < count ? &requests[i + 1] : NULL,
			.sg_list = &pieces[i],
			.num_sge = 1,
		};
	}
	return count ? -ibv_post_recv(rdma->id->qp, requests, &refused) : 0;
}

static struct ibv_send_wr *chain_add(struct send_chain *chain, enum ibv_wr_opcode opcode,
				     const void *bytes, uint32_t size, uint32_t local_key)
{
	struct ibv_send_wr *request = &chain->requests[chain->count];

	chain->pieces[chain->count] = (struct ibv_sge){ (uintptr_t)bytes, size, local_key };
	*request = (struct ibv_send_wr){
		.opcode = opcode,
		.sg_list = &chain->pieces[chain->count],
		.num_sge = 1,
	};
	if (chain->count++)
		request[-1].next = request;
	return request;
}

static void chain_frame(struct rdma_link *rdma, struct send_chain *chain,
			const struct link_frame *frame)
{
	const struct link_payload *payload = &frame->payload;
	size_t size = link_frame_size(frame);
	struct ibv_send_wr *request;

	if (payload->size) {
		request = chain_add(chain, IBV_WR_RDMA_WRITE, payload->bytes, payload->size,
				    rdma->domain->regions[payload->region]->lkey);
		request->wr.rdma.remote_addr = payload->remote_address;
		request->wr.rdma.rkey = payload->remote_key;
	}
	for (size_t done = 0; done < size; done += LINK_FRAGMENT_SIZE) {
		size_t length = MIN(size - done, LINK_FRAGMENT_SIZE);
		unsigned index = rdma->posted++ % RDMA_SEND_CELLS;
		uint8_t *cell = rdma->cells + index * RDMA_CELL_SIZE;
		bool last = done + length == size;

		cell[0] = !last;
		memcpy(cell + 1, frame->message + done, length);
		rdma->cell_has_payload[index] = last && payload->size;

		request = chain_add(chain, IBV_WR_SEND, cell, 1 + length, rdma->cell_region->lkey);
		request->wr_id = rdma->posted;
		if (1 + length <= rdma->inline_limit)
			request->send_flags |= IBV_SEND_INLINE;
		if (rdma->cell_has_payload[index] ||
		    rdma->posted - rdma->signalled >= SIGNAL_INTERVAL) {
			request->send_flags |= IBV_SEND_SIGNALED;
			rdma->signalled = rdma->posted;
		}
	}
}

void rdma_queue_flush(struct link *link)
{
	struct rdma_link *rdma = to_rdma(link);
	struct ibv_send_wr *refused;
	struct send_chain chain;
	int error;

	chain.count = 0;
	list_for_each_safe(frame, &link->outgoing, struct link_frame, entry) {
		if (rdma->posted - rdma->retired + link_message_cost(link_frame_size(frame)) >
		    RDMA_SEND_CELLS)
			break;
		chain_frame(rdma, &chain, frame);
		link_drop_frame(link, frame);
	}
	if (!chain.count)
		return;
	error = ibv_post_send(rdma->id->qp, chain.requests, &refused);
	if (error)
		link_fail(link, -EIO, "cannot post a send: %s", strerror(abs(error)));
}

/* Sends complete in order, so one completion frees every cell up to its own. */
static void retire_sends(struct rdma_link *rdma, uint64_t through)
{
	struct link *link = &rdma->link;

	link->sent_at = link->owner.loop->now;
	while (!link->broken && rdma->retired < through) {
		if (rdma->cell_has_payload[rdma->retired++ % RDMA_SEND_CELLS])
			link->owner.events->payload_sent(link);
	}
	if (!link->broken && link->outgoing_count)
		loop_defer(link->owner.loop, &link->flush);
}

static void take_fragment(struct rdma_link *rdma, const uint8_t *cell, size_t size)
{
	struct link *link = &rdma->link;
	size_t total = rdma->assembled + size - 1;

	link->received_at = link->owner.loop->now;
	if (size < 2 || total > LINK_MESSAGE_MAX) {
		link_fail(link, -EPROTO, "it sent a message of an impossible size");
		return;
	}
	memcpy(rdma->assembly + rdma->assembled, cell + 1, size - 1);
	rdma->assembled = cell[0] ? total : 0;
	if (!cell[0])
		link->owner.events->received(link, rdma->assembly, total);
}

bool rdma_queue_poll(struct rdma_link *rdma)
{
	struct ibv_wc completions[POLL_BATCH];
	unsigned emptied[POLL_BATCH], emptied_count = 0;
	struct link *link = &rdma->link;
	int count = ibv_poll_cq(rdma->cq, POLL_BATCH, completions);

	if (count < 0)
		link_fail(link, -EIO, "the completion queue failed");
	if (count > 0)
		loop_add_poller(link->owner.loop, &rdma->poller);

	for (int i = 0; i < count && !link->broken; i++) {
		const struct ibv_wc *completion = &completions[i];
		unsigned cell = (unsigned)completion->wr_id;

		if (completion->status == IBV_WC_WR_FLUSH_ERR) {
			link_fail(link, -ESHUTDOWN, "it closed the connection");
		} else if (completion->status != IBV_WC_SUCCESS) {
			link_fail(link, -EIO, "%s", ibv_wc_status_str(completion->status));
		} else if (completion->wr_id & RECEIVE_BIT) {
			emptied[emptied_count++] = cell;
			take_fragment(rdma, receive_cell(rdma, cell), completion->byte_len);
		} else {
			retire_sends(rdma, completion->wr_id);
		}
	}
	/* Answers leave in a later task, so these are posted before the peer may use them again. */
	if (!link->broken && post_receives(rdma, emptied, emptied_count))
		link_fail(link, -EIO, "cannot post a receive");
	return count > 0;
}

static bool poll_queue(struct poller *poller)
{
	struct rdma_link *rdma = container_of(poller, struct rdma_link, poller);

	return !rdma->link.broken && rdma_queue_poll(rdma);
}

static void arm_queue(struct poller *poller)
{
	struct rdma_link *rdma = container_of(poller, struct rdma_link, poller);

	if (!rdma->armed && ibv_req_notify_cq(rdma->cq, 0))
		link_fail(&rdma->link, -EIO, "cannot arm the completion queue");
	rdma->armed = true;
}

/* One interrupt starts polling, which goes on until the loop sleeps. */
static void notified(struct watch *watch, uint32_t events)
{
	struct rdma_link *rdma = container_of(watch, struct rdma_link, notification_watch);
	struct ibv_cq *cq;
	void *context;

	if (!ibv_get_cq_event(rdma->notifications, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	else if (errno != EAGAIN)
		link_fail(&rdma->link, -EIO, "the RDMA device is gone");
	rdma->armed = false;
	loop_add_poller(rdma->link.owner.loop, &rdma->poller);
}

static int create_completion_queue(struct rdma_link *rdma)
{
	static atomic_uint next_vector;
	struct ibv_context *device = rdma->id->verbs;
	unsigned vector = next_vector++ % MAX(device->num_comp_vectors, 1);

	rdma->notifications = ibv_create_comp_channel(device);
	if (!rdma->notifications)
		return -1;
	fcntl(rdma->notifications->fd, F_SETFL, O_NONBLOCK);
	rdma->notification_watch =
		(struct watch){ .fd = rdma->notifications->fd, .ready = notified };

	/*
	 * Room for every work request, as the unsignalled ones complete too when they are flushed.
	 */
	rdma->cq = ibv_create_cq(device, (int)(rdma->link.window + 2 * RDMA_SEND_CELLS), NULL,
				 rdma->notifications, (int)vector);
	if (!rdma->cq)
		return -1;
	rdma->poller = (struct poller){ .poll = poll_queue, .arm = arm_queue };
	list_init(&rdma->poller.entry);
	loop_add_poller(rdma->link.owner.loop, &rdma->poller);
	return loop_watch(rdma->link.owner.loop, &rdma->notification_watch, EPOLLIN);
}

static int create_queue_pair(struct rdma_link *rdma)
{
	/* A device does not tell how much it can inline, other than by refusing. */
	static const unsigned inline_sizes[] = { RDMA_CELL_SIZE, 64, 0 };

	for (size_t i = 0; i < ARRAY_SIZE(inline_sizes); i++) {
		struct ibv_qp_init_attr attributes = {
			.send_cq = rdma->cq,
			.recv_cq = rdma->cq,
			.qp_type = IBV_QPT_RC,
			.cap = {
				.max_send_wr = 2 * RDMA_SEND_CELLS,
				.max_recv_wr = rdma->link.window,
				.max_send_sge = 1,
				.max_recv_sge = 1,
				.max_inline_data = inline_sizes[i],
			},
		};

		if (!rdma_create_qp(rdma->id, rdma->domain->pd, &attributes)) {
			rdma->inline_limit = inline_sizes[i];
			return 0;
		}
	}
	return -1;
}

static int create_cells(struct rdma_link *rdma)
{
	size_t size = (RDMA_SEND_CELLS + rdma->link.window) * RDMA_CELL_SIZE;

	rdma->cells = calloc(1, size);
	if (rdma->cells)
		rdma->cell_region =
			ibv_reg_mr(rdma->domain->pd, rdma->cells, size, IBV_ACCESS_LOCAL_WRITE);
	return rdma->cell_region ? 0 : -1;
}

int rdma_queue_create(struct rdma_link *rdma, struct failure *failure)
{
	struct link *link = &rdma->link;
	struct ibv_device_attr limits;
	int error;

	error = rdma_domain_get(link->owner.memory, rdma->id->verbs, &rdma->domain, failure);
	if (error)
		return error;
	if (ibv_query_device(rdma->id->verbs, &limits) ||
	    limits.max_qp_wr < 2 * (int)RDMA_SEND_CELLS ||
	    limits.max_cqe < 4 * (int)RDMA_SEND_CELLS)
		return fail(failure, -EOPNOTSUPP, "the queues of the RDMA device are too short");
	link->window = MIN(link->window,
			   MIN((unsigned)limits.max_qp_wr, limits.max_cqe - 2 * RDMA_SEND_CELLS));

	if (create_cells(rdma) || create_completion_queue(rdma) || create_queue_pair(rdma))
		return rdma_explain(failure, "make RDMA queues", link_pinned_size(link->window));
	for (unsigned cell = 0; cell < link->window; cell++) {
		if (post_receives(rdma, &cell, 1))
			return fail(failure, -EIO, "cannot post a receive");
	}
	return 0;
}

void rdma_queue_destroy(struct rdma_link *rdma)
{
	loop_watch(rdma->link.owner.loop, &rdma->notification_watch, 0);
	if (rdma->id && rdma->id->qp)
		rdma_destroy_qp(rdma->id);
	if (rdma->cq) {
		list_remove(&rdma->poller.entry);
		ibv_destroy_cq(rdma->cq);
	}
	if (rdma->notifications)
		ibv_destroy_comp_channel(rdma->notifications);
	if (rdma->cell_region)
		ibv_dereg_mr(rdma->cell_region);
	free(rdma->cells);
	rdma_domain_put(rdma->domain);
}
