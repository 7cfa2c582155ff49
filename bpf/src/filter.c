// Drops the packets of banned sources before the kernel spends anything on them.

#include <linux/if_ether.h>
#include "lookup.h"
#include "scope.h"

#define MAX_VLAN_TAGS 2

struct vlan_tag {
	__be16 control;
	__be16 ethertype;
};

// Returns the length that a frame to be dropped claims to have, and 0 for any other.
static __always_inline __u32 length_to_drop(struct xdp_md *ctx, const struct settings *set, __u32 now)
{
	const void *end = (void *)(long)ctx->data_end;
	const struct ethhdr *ethernet = (void *)(long)ctx->data;
	const void *payload = ethernet + 1;
	__u32 offset = sizeof(*ethernet);

	if (payload > end)
		return 0;

	__be16 ethertype = ethernet->h_proto;

#pragma unroll
	for (int i = 0; i < MAX_VLAN_TAGS; i++) {
		const struct vlan_tag *tag = payload;

		if (ethertype != bpf_htons(ETH_P_8021Q) && ethertype != bpf_htons(ETH_P_8021AD))
			break;
		if ((const void *)(tag + 1) > end)
			return 0;
		ethertype = tag->ethertype;
		payload += sizeof(*tag);
		offset += sizeof(*tag);
	}

	if (ethertype == bpf_htons(ETH_P_IP)) {
		const struct iphdr *ip = payload;

		if ((const void *)(ip + 1) <= end && is_banned(set, FAMILY_V4, &ip->saddr, now) &&
		    covers_ip4(ctx, set, ip, offset, end) && !is_allowed(set, FAMILY_V4, &ip->saddr, now))
			return offset + bpf_ntohs(ip->tot_len);
	} else if (ethertype == bpf_htons(ETH_P_IPV6)) {
		const struct ipv6hdr *ip = payload;
		const __be32 *source = ip->saddr.in6_u.u6_addr32;

		if ((const void *)(ip + 1) <= end && is_banned(set, FAMILY_V6, source, now) &&
		    covers_ip6(ctx, set, ip, offset, end) && !is_allowed(set, FAMILY_V6, source, now))
			return offset + sizeof(*ip) + bpf_ntohs(ip->payload_len);
	}
	return 0;
}

// Spares a call for the usual frame, which lies whole in its first buffer.
static __always_inline __u64 frame_length(struct xdp_md *ctx, __u32 claimed)
{
	__u64 first_buffer = (void *)(long)ctx->data_end - (void *)(long)ctx->data;

	return claimed <= first_buffer ? first_buffer : bpf_xdp_get_buff_len(ctx);
}

// "frags" lets drivers attach the program natively at a jumbo MTU.
SEC("xdp.frags")
int hv_edge(struct xdp_md *ctx)
{
	const __u32 only = 0;
	const struct settings *set = bpf_map_lookup_elem(&settings, &only);
	struct counters *count = bpf_map_lookup_elem(&counters, &only);

	if (!set || !count)
		return XDP_PASS;

	__u32 claimed = length_to_drop(ctx, set, ticks_now(count));

	if (!claimed) {
		count->passed++;
		return XDP_PASS;
	}
	count->dropped++;
	count->dropped_bytes += frame_length(ctx, claimed);
	return XDP_DROP;
}

char __license[] SEC("license") = "Dual MIT/GPL";
