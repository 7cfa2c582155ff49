// Drops the packets of banned sources, and those over a budget, before the kernel
// spends anything on them.

#include <linux/if_ether.h>
#include "budget.h"
#include "lookup.h"
#include "sample.h"
#include "scope.h"

#define MAX_VLAN_TAGS 2

struct vlan_tag {
	__be16 control;
	__be16 ethertype;
};

// Judges a frame whose start lies between data and end. For a banned one, also gives the length that it claims to have.
static __always_inline enum verdict judge(struct xdp_md *ctx, const void *data, const void *end,
					  const struct settings *set, const struct limits *limit, struct counters *cpu,
					  __u32 *length)
{
	__u32 now = ticks_now(cpu);
	const struct ethhdr *ethernet = data;
	const void *payload = ethernet + 1;
	__u32 offset = sizeof(*ethernet);

	if (payload > end)
		return CUT_SHORT;

	__be16 ethertype = ethernet->h_proto;

#pragma unroll
	for (int i = 0; i < MAX_VLAN_TAGS; i++) {
		const struct vlan_tag *tag = payload;

		if (ethertype != bpf_htons(ETH_P_8021Q) && ethertype != bpf_htons(ETH_P_8021AD))
			break;
		if ((const void *)(tag + 1) > end)
			return CUT_SHORT;
		ethertype = tag->ethertype;
		payload += sizeof(*tag);
		offset += sizeof(*tag);
	}

	int is_claim = 0;
	struct claim claim;

	if (ethertype == bpf_htons(ETH_P_IP)) {
		const struct iphdr *ip = payload;

		if ((const void *)(ip + 1) > end)
			return CUT_SHORT;
		if (is_banned(set, FAMILY_V4, &ip->saddr, now) && covers_ip4(ctx, set, ip, offset, end) &&
		    !is_allowed(set, FAMILY_V4, &ip->saddr, now)) {
			*length = offset + bpf_ntohs(ip->tot_len);
			sample_drop(limit, cpu, FAMILY_V4, &ip->saddr);
			return BANNED;
		}
		is_claim = LOAD(limit->budgeted) && claim_ip4(&claim, ctx, limit, ip, offset, end);
	} else if (ethertype == bpf_htons(ETH_P_IPV6)) {
		const struct ipv6hdr *ip = payload;
		const __be32 *source = ip->saddr.in6_u.u6_addr32;

		if ((const void *)(ip + 1) > end)
			return CUT_SHORT;
		if (is_banned(set, FAMILY_V6, source, now) && covers_ip6(ctx, set, ip, offset, end) &&
		    !is_allowed(set, FAMILY_V6, source, now)) {
			*length = offset + sizeof(*ip) + bpf_ntohs(ip->payload_len);
			sample_drop(limit, cpu, FAMILY_V6, source);
			return BANNED;
		}
		is_claim = LOAD(limit->budgeted) && claim_ip6(&claim, ctx, limit, ip, offset, end);
	}
	if (!is_claim)
		return PASS;
	claim.now = now;
	claim.millis = cpu->millis;
	return settle(&claim);
}

// Saves a call for the usual frame, which lies whole in its first buffer.
static __always_inline __u64 frame_length(struct xdp_md *ctx, __u32 claimed)
{
	__u64 first_buffer = (void *)(long)ctx->data_end - (void *)(long)ctx->data;

	return claimed <= first_buffer ? first_buffer : bpf_xdp_get_buff_len(ctx);
}

// Counts a frame, and turns its verdict into XDP's.
static __always_inline int conclude(struct xdp_md *ctx, const struct limits *limit, struct counters *count,
				    enum verdict verdict, __u32 claimed)
{
	if (verdict == PASS || verdict == CUT_SHORT || verdict == RESET) {
		count->passed++;
		return XDP_PASS;
	}
	if (LOAD(limit->observe)) {
		count->passed++;
		count->would_drop++;
		return XDP_PASS;
	}
	if (verdict == BANNED) {
		count->dropped++;
		count->dropped_bytes += frame_length(ctx, claimed);
	} else {
		count->dropped_datagrams += verdict == EXCESS_DATAGRAM;
		count->dropped_syns += verdict != EXCESS_DATAGRAM;
	}
	return XDP_DROP;
}

// The most that judge reads in place.
struct headers {
	__u8 bytes[sizeof(struct ethhdr) + MAX_VLAN_TAGS * sizeof(struct vlan_tag) + sizeof(struct ipv6hdr) +
		   sizeof(struct transport)];
};

// Filters a frame by a copy of its headers. Some drivers, such as mlx5 at a jumbo MTU, leave the first buffer empty.
__noinline int filter_copy(struct xdp_md *ctx)
{
	const __u32 only = 0;
	const struct settings *set = bpf_map_lookup_elem(&settings, &only);
	const struct limits *limit = bpf_map_lookup_elem(&limits, &only);
	struct counters *count = bpf_map_lookup_elem(&counters, &only);

	if (!set || !limit || !count)
		return XDP_PASS;

	// The stack must be read in alignment, and the IP header starts 14 bytes in.
	struct {
		__u16 padding;
		struct headers headers;
	} __attribute__((aligned(8))) copy = {};
	__u64 size = bpf_xdp_get_buff_len(ctx);
	enum verdict verdict = CUT_SHORT;
	__u32 claimed = 0;

	if (size > sizeof(copy.headers))
		size = sizeof(copy.headers);
	// Linux 6.1 loses track of the bounds if clang merges the two tests.
	OPAQUE(size);
	if (size >= ETH_HLEN && !bpf_xdp_load_bytes(ctx, 0, &copy.headers, size))
		verdict = judge(ctx, &copy.headers, copy.headers.bytes + size, set, limit, count, &claimed);
	return conclude(ctx, limit, count, verdict, claimed);
}

// None of XDP's actions.
enum { NEEDS_COPY = -1, NEEDS_PROOF = -2, MAY_BE_PROOF = -3 };

// Filters the usual frame, whose headers lie in its first buffer. Inlined, its stack would stay in use
// under filter_copy's, and Linux 6.1 allows 512 bytes for a whole chain of calls.
__noinline int filter_in_place(struct xdp_md *ctx)
{
	const __u32 only = 0;
	const struct settings *set = bpf_map_lookup_elem(&settings, &only);
	const struct limits *limit = bpf_map_lookup_elem(&limits, &only);
	struct counters *count = bpf_map_lookup_elem(&counters, &only);

	if (!set || !limit || !count)
		return XDP_PASS;

	__u32 claimed = 0;
	enum verdict verdict = judge(ctx, (void *)(long)ctx->data, (void *)(long)ctx->data_end, set, limit, count, &claimed);

	if (verdict == CUT_SHORT)
		return NEEDS_COPY;

	int action = conclude(ctx, limit, count, verdict, claimed);

	return verdict == RESET ? MAY_BE_PROOF : verdict == UNPROVEN_SYN && action == XDP_DROP ? NEEDS_PROOF : action;
}

// Finds the IP header of a frame that filter_in_place has judged, for proof.h.
__noinline int prove(struct xdp_md *ctx, int is_reset)
{
	const __u32 only = 0;
	const struct counters *cpu = bpf_map_lookup_elem(&counters, &only);
	struct ethhdr *ethernet = (void *)(long)ctx->data;
	const void *end = (void *)(long)ctx->data_end;
	void *payload = ethernet + 1;

	if (!cpu || payload + MAX_VLAN_TAGS * sizeof(struct vlan_tag) > end)
		return XDP_PASS;

	__be16 ethertype = ethernet->h_proto;

#pragma unroll
	for (int i = 0; i < MAX_VLAN_TAGS; i++) {
		if (ethertype != bpf_htons(ETH_P_IP) && ethertype != bpf_htons(ETH_P_IPV6)) {
			ethertype = ((struct vlan_tag *)payload)->ethertype;
			payload += sizeof(struct vlan_tag);
		}
	}
	if (ethertype == bpf_htons(ETH_P_IP))
		return exchange_proof(ethernet, payload, FAMILY_V4, end, cpu, is_reset);
	return exchange_proof(ethernet, payload, FAMILY_V6, end, cpu, is_reset);
}

// "frags" lets drivers attach the program natively at a jumbo MTU.
SEC("xdp.frags")
int hv_edge(struct xdp_md *ctx)
{
	int action = filter_in_place(ctx);

	if (action >= 0)
		return action;
	return action == NEEDS_COPY ? filter_copy(ctx) : prove(ctx, action == MAY_BE_PROOF);
}

char __license[] SEC("license") = "Dual MIT/GPL";
