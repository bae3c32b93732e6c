/*
 * Keeps the peer of a dialled link from writing until the owner allows it. All links of a memory
 * share its keys, so the barrier must be the queue pair's own access flags.
 *
 * Given a queue pair, librdmacm lets the peer write as soon as it accepts: cm_init_qp_init_attr()
 * grants that, and rdma_get_cm_event() applies it before it returns ESTABLISHED. An id without one
 * gets CONNECT_RESPONSE instead, and the steps to a working queue pair are ours to take.
 */
#include <errno.h>

#include "proto/link/rdma.h"

/* On iWARP the kernel takes those steps itself, and there is no CONNECT_RESPONSE. */
static bool has_gate(const struct rdma_link *rdma)
{
	return rdma->dialled && rdma->id->verbs->device->transport_type == IBV_TRANSPORT_IB;
}

void rdma_gate_withhold(struct rdma_link *rdma)
{
	if (!has_gate(rdma))
		return;
	rdma->withheld = rdma->id->qp;
	rdma->id->qp = NULL;
}

void rdma_gate_give_back(struct rdma_link *rdma)
{
	if (rdma->withheld)
		rdma->id->qp = rdma->withheld;
	rdma->withheld = NULL;
}

/* The vendor's options that the peer agreed to, such as selective repeat; none if it knows none. */
static int take_vendor_options(struct rdma_link *rdma)
{
	struct ibv_ece ours = {}, theirs = {};
	int error = ibv_query_ece(rdma->withheld, &ours);

	if (!error && rdma_get_remote_ece(rdma->id, &theirs))
		error = errno;
	ours.options = theirs.vendor_id == ours.vendor_id ? theirs.options : 0;
	error = error ?: ibv_set_ece(rdma->withheld, &ours);
	return error == EOPNOTSUPP ? 0 : -error;
}

static int enter_state(struct rdma_link *rdma, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(rdma->id, &attributes, &mask))
		return -errno;
	attributes.qp_access_flags = 0;
	return -ibv_modify_qp(rdma->withheld, &attributes, mask);
}

int rdma_gate_establish(struct rdma_link *rdma)
{
	/* INIT once more, since the partition is known only now. */
	static const enum ibv_qp_state states[] = { IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS };
	int error = take_vendor_options(rdma);

	for (size_t i = 0; i < ARRAY_SIZE(states) && !error; i++)
		error = enter_state(rdma, states[i]);
	if (!error && rdma_establish(rdma->id))
		error = -errno;
	rdma_gate_give_back(rdma);
	return error;
}

int rdma_gate_open(struct link *link)
{
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_RTS,
					  .qp_access_flags = IBV_ACCESS_REMOTE_WRITE };
	struct rdma_link *rdma = to_rdma(link);

	if (!has_gate(rdma))
		return 0;
	return -ibv_modify_qp(rdma->id->qp, &attributes, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
}
