// Programs for the benchmarks only: a source of random addresses, and two yardsticks.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

// Source number n has the address n * SPREAD; in IPv6 that is the second 32 bits.
#define SPREAD 2654435761u

volatile const __u32 first_source, sources;
__u64 random_state = 1;

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} subject SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} plain_bans SEC(".maps");

// Returns the part of the source address that varies.
static __always_inline __be32 *source_of(struct xdp_md *ctx)
{
	struct ethhdr *ethernet = (void *)(long)ctx->data;
	void *ip = ethernet + 1;

	if (ip + sizeof(struct ipv6hdr) > (void *)(long)ctx->data_end)
		return 0;
	if (ethernet->h_proto == bpf_htons(ETH_P_IP))
		return &((struct iphdr *)ip)->saddr;
	return &((struct ipv6hdr *)ip)->saddr.in6_u.u6_addr32[1];
}

// A test run repeats one frame. This gives it a new source each time.
SEC("xdp.frags")
int randomise(struct xdp_md *ctx)
{
	__be32 *source = source_of(ctx);

	if (!source)
		return XDP_ABORTED;
	random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
	*source = bpf_htonl((first_source + (__u32)((random_state >> 32) * sources >> 32)) * SPREAD);
	bpf_tail_call(ctx, &subject, 0);
	return XDP_ABORTED;
}

SEC("xdp.frags")
int bare_drop(struct xdp_md *ctx)
{
	return XDP_DROP;
}

// The least that a filter with a hash map can do: no ports, expiry or counters.
SEC("xdp.frags")
int hash_map(struct xdp_md *ctx)
{
	__be32 *source = source_of(ctx);

	if (!source)
		return XDP_ABORTED;

	__u32 key = bpf_ntohl(*source);

	return bpf_map_lookup_elem(&plain_bans, &key) ? XDP_DROP : XDP_PASS;
}

char __license[] SEC("license") = "Dual MIT/GPL";
