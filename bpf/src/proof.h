// Lets a stranger prove its address once the SYN ceiling is reached. Its SYN gets an acknowledgement of
// a number that it never sent. TCP answers that with a reset that repeats the number, and sends its SYN again.
#pragma once

#include <linux/if_ether.h>
#include "meter.h"
#include "scope.h"

// A number is good for one or two of these, in milliseconds, and a proof for this many ticks: a minute.
#define NUMBER_EPOCH_SHIFT 13
#define PROOF_TICKS 224

#define HOP_LIMIT 64

struct tcp_header {
	__be16 source, destination;
	__be32 sequence, acknowledged;
	__u8 length, flags;
	__be16 window, checksum, urgent;
};

struct sip {
	__u64 a, b, c, d;
};

#define ROTATE(word, bits) ((word) << (bits) | (word) >> (64 - (bits)))

static __always_inline void sip_round(struct sip *s)
{
	s->a += s->b, s->b = ROTATE(s->b, 13) ^ s->a, s->a = ROTATE(s->a, 32);
	s->c += s->d, s->d = ROTATE(s->d, 16) ^ s->c;
	s->a += s->d, s->d = ROTATE(s->d, 21) ^ s->a;
	s->c += s->b, s->b = ROTATE(s->b, 17) ^ s->c, s->c = ROTATE(s->c, 32);
}

// Mixes as SipHash-1-3 does. The tables' own hash would give its key away to whoever sees the results.
__noinline __u64 secret_number(__u64 host, __u64 rest)
{
	struct sip s = {proof_key[0], proof_key[1], proof_key[2], proof_key[3] ^ host};

	sip_round(&s);
	s.a ^= host, s.d ^= rest;
	sip_round(&s);
	s.a ^= rest, s.c ^= 0xff;
	sip_round(&s);
	sip_round(&s);
	sip_round(&s);
	return s.a ^ s.b ^ s.c ^ s.d;
}

// A proof is one word: 32 bits of its source's hash, and an expiry. A later one takes the place of an earlier.
static __always_inline __u64 *proof_of(const struct source *source, __u32 *tag)
{
	__u64 mixed = hash(source->host + source->family);
	__u32 place = mixed >> 48;

	*tag = mixed >> 16;
	return bpf_map_lookup_elem(&proofs, &place);
}

static __always_inline int is_proven(const struct source *source, __u32 now)
{
	__u32 tag;
	const __u64 *place = proof_of(source, &tag);
	__u64 proof = place ? LOAD(*place) : 0;

	return proof >> 32 == tag && (__u32)proof > now;
}

// Sums 16-bit words, for the Internet checksum.
static __always_inline __u32 sum_of(const void *start, const int bytes)
{
	__u32 sum = 0;

#pragma unroll
	for (int i = 0; i < bytes / 2; i++)
		sum += ((const volatile __u16 *)start)[i];
	return sum;
}

static __always_inline __u16 checksum_of(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

#define SWAP(a, b)                        \
	do {                              \
		typeof(a) before = (a);   \
		(a) = (b), (b) = before;  \
	} while (0)

// Turns an IPv4 header round, and returns the sum of its addresses. What follows a bare TCP header becomes padding.
static __always_inline __u32 turn_ip4(struct iphdr *ip)
{
	SWAP(ip->saddr, ip->daddr);
	ip->tos = 0, ip->ttl = HOP_LIMIT, ip->check = 0;
	ip->tot_len = bpf_htons(sizeof(*ip) + sizeof(struct tcp_header));
	asm volatile("" ::: "memory");
	ip->check = checksum_of(sum_of(ip, sizeof(*ip)));
	return sum_of(&ip->saddr, 2 * sizeof(ip->saddr));
}

static __always_inline __u32 turn_ip6(struct ipv6hdr *ip)
{
#pragma unroll
	for (int i = 0; i < 4; i++)
		SWAP(ip->saddr.in6_u.u6_addr32[i], ip->daddr.in6_u.u6_addr32[i]);
	ip->hop_limit = HOP_LIMIT, ip->payload_len = bpf_htons(sizeof(struct tcp_header));
	asm volatile("" ::: "memory");
	return sum_of(&ip->saddr, 2 * sizeof(ip->saddr));
}

static __always_inline void acknowledge(struct ethhdr *ethernet, struct tcp_header *tcp, __u32 number, __u32 addresses)
{
#pragma unroll
	for (int i = 0; i < ETH_ALEN; i++)
		SWAP(ethernet->h_source[i], ethernet->h_dest[i]);
	*tcp = (struct tcp_header){
		.source = tcp->destination, .destination = tcp->source, .acknowledged = number,
		.length = sizeof(*tcp) / 4 << 4, .flags = TCP_ACK,
	};
	asm volatile("" ::: "memory");
	tcp->checksum = checksum_of(addresses + bpf_htons(IPPROTO_TCP + sizeof(*tcp)) + sum_of(tcp, sizeof(*tcp)));
}

// Answers a SYN, or takes a reset as proof. A SYN that is not plain, or not in the first buffer, is dropped.
static __always_inline int exchange_proof(struct ethhdr *ethernet, void *ip, const enum family family, const void *end,
					  const struct counters *cpu, int is_reset)
{
	struct iphdr *ip4 = ip;
	struct ipv6hdr *ip6 = ip;
	struct tcp_header *tcp = family == FAMILY_V4 ? (void *)(ip4 + 1) : (void *)(ip6 + 1);
	int otherwise = is_reset ? XDP_PASS : XDP_DROP;

	if ((const void *)(tcp + 1) > end || ethernet->h_dest[0] & 1)
		return otherwise;
	if (family == FAMILY_V4 ? ip4->ihl != 5 || ip4->protocol != IPPROTO_TCP || fragment_field(ip4) : ip6->nexthdr != IPPROTO_TCP)
		return otherwise;

	struct source source = {host_of(family, family == FAMILY_V4 ? &ip4->saddr : ip6->saddr.in6_u.u6_addr32), family};
	__u64 rest = (cpu->millis >> NUMBER_EPOCH_SHIFT << 1 | family) << 32 | (__u32)tcp->source << 16 | tcp->destination;
	__u32 number = secret_number(source.host, rest), tag;

	if (!is_reset) {
		acknowledge(ethernet, tcp, number, family == FAMILY_V4 ? turn_ip4(ip4) : turn_ip6(ip6));
		return XDP_TX;
	}
	if (tcp->sequence == number || tcp->sequence == (__u32)secret_number(source.host, rest - (2ULL << 32))) {
		__u64 *place = proof_of(&source, &tag);

		if (place)
			*place = (__u64)tag << 32 | (cpu->now + PROOF_TICKS);
	}
	return XDP_PASS;
}
