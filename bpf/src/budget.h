// Is this datagram or SYN more than its sender may send? Its source may be forged,
// so a sender that has proved its address is metered in a separate table.
#pragma once

#include "meter.h"
#include "proof.h"
#include "scope.h"

#define UDP_HEADER_BYTES 8

// Later fragments show no port, so the first is charged for the whole datagram:
// one packet for each of these.
#define BYTES_PER_FRAGMENT 1280

enum verdict { PASS, BANNED, EXCESS_DATAGRAM, EXCESS_SYN, CUT_SHORT, UNPROVEN_SYN, RESET };

// A claim describes a packet that a budget applies to: its flow and what it is charged.
struct claim {
	struct flow flow;
	__u32 datagrams;
	__u16 syns, resets;
	__u64 now, millis;
};

static __always_inline int is_syn(const struct transport *header)
{
	return (header->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}

// Only a reset without an acknowledgement can be a proof.
static __always_inline int is_syn_or_reset(const struct transport *header)
{
	return header->tcp_flags & (TCP_SYN | TCP_RST) && !(header->tcp_flags & TCP_ACK);
}

static __always_inline int is_budgeted(const struct limits *limit, const struct transport *header)
{
	return bit_is_set(&limit->ports, bpf_ntohs(header->destination));
}

static __always_inline __u64 *known_meter(const struct source *source, __u32 now)
{
	struct known_value *entry = bpf_map_lookup_elem(&known, source);

	return entry && entry->expiry > now ? &entry->meter : 0;
}

static __always_inline int admits_datagram(const struct limits *limit, const struct claim *claim,
					   const struct source *source, struct charge *charge)
{
	struct flow flow = claim->flow; // Linux 6.1 wants the key on this function's stack
	__u64 *meter = bpf_map_lookup_elem(&flows, &flow);

	charge->cost = claim->datagrams;
	charge->budget = meter ? LOAD(limit->proven_datagrams) : LOAD(limit->datagrams);
	if (!charge->budget)
		return 1;
	if (meter || (meter = known_meter(source, claim->now)))
		return spend(meter, charge);

	enum outcome outcome = source->family == FAMILY_V4 ?
				       spend_as_stranger(&datagrams4, tally_count[FAMILY_V4], source->host, charge) :
				       spend_as_stranger(&datagrams6, tally_count[FAMILY_V6], source->host, charge);

	return outcome == NO_ROOM ? LOAD(limit->fail_open) != 0 : outcome == WITHIN_BUDGET;
}

// A known source has no budget of its own, which a forger could spend. A stranger
// that finds no room has only the ceiling to pass.
static __always_inline enum verdict judge_syn(const struct limits *limit, const struct claim *claim,
					      const struct source *source, struct charge *charge)
{
	__u32 sender = known_meter(source, claim->now) ? KNOWN : is_proven(source, claim->now) ? PROVEN : STRANGER;

	charge->cost = 1;
	charge->budget = LOAD(limit->syns);
	if (sender != KNOWN && charge->budget) {
		enum outcome outcome = source->family == FAMILY_V4 ?
					       spend_as_stranger(&syns4, tally_count[FAMILY_V4], source->host, charge) :
					       spend_as_stranger(&syns6, tally_count[FAMILY_V6], source->host, charge);

		if (outcome == OVER_BUDGET)
			return EXCESS_SYN;
	}

	__u64 *ceiling = bpf_map_lookup_elem(&ceilings, &sender);

	charge->budget = LOAD(limit->syn_ceiling);
	if (!ceiling || !charge->budget || spend(ceiling, charge))
		return PASS;
	return sender == STRANGER ? UNPROVEN_SYN : EXCESS_SYN;
}

// Applies the budgets. Not static, so that the verifier walks it once, and not once for each caller.
__noinline int settle(const struct claim *claim)
{
	const __u32 only = 0;
	const struct settings *set = bpf_map_lookup_elem(&settings, &only);
	const struct limits *limit = bpf_map_lookup_elem(&limits, &only);

	if (!claim || !set || !limit)
		return PASS;

	enum family family = claim->flow.family == FAMILY_V4 ? FAMILY_V4 : FAMILY_V6;

	if (family == FAMILY_V4 ? is_allowed(set, FAMILY_V4, claim->flow.addr, claim->now) :
				  is_allowed(set, FAMILY_V6, claim->flow.addr, claim->now))
		return PASS;

	__u64 millis = LOAD(limit->stopped_clock) ?: claim->millis;
	struct charge charge = {.second = millis / 1000 << SECOND_SHIFT, .millisecond = millis % 1000};
	struct source source = {host_of(family, claim->flow.addr), family};

	if (claim->datagrams && !admits_datagram(limit, claim, &source, &charge))
		return EXCESS_DATAGRAM;
	if (claim->syns)
		return judge_syn(limit, claim, &source, &charge);
	return claim->resets ? RESET : PASS;
}

static __always_inline __u32 fragments_in(__u32 length)
{
	return length > BYTES_PER_FRAGMENT ? (length + BYTES_PER_FRAGMENT - 1) / BYTES_PER_FRAGMENT : 1;
}

static __always_inline void claim_ports(struct claim *claim, const struct transport *header)
{
	claim->flow.source_port = header->source;
	claim->flow.local_port = header->destination;
}

// For the usual packet: whole, with its transport header in place after IP's.
static __always_inline int claim_plain(struct claim *claim, const struct limits *limit, __u8 protocol,
				       const struct transport *header)
{
	if (!is_budgeted(limit, header))
		return 0;
	claim_ports(claim, header);
	claim->datagrams = protocol == IPPROTO_UDP;
	claim->syns = protocol == IPPROTO_TCP && is_syn(header);
	claim->resets = protocol == IPPROTO_TCP && !is_syn(header);
	return 1;
}

// For any other. A packet that hides its port or its flags is charged the worst case.
static __always_inline int claim_unusual(struct claim *claim, struct xdp_md *ctx, const struct limits *limit,
					 __u8 protocol, struct cursor at)
{
	struct transport header = {.udp_length = 0xffff, .tcp_flags = TCP_SYN};
	int is_visible = has_ports(protocol) && read_bytes(ctx, at, &header, UDP_HEADER_BYTES);

	if (is_visible && !is_budgeted(limit, &header))
		return 0;
	if (is_visible && protocol == IPPROTO_TCP && read_bytes(ctx, at, &header, sizeof(header)) && !is_syn(&header))
		return 0;
	claim_ports(claim, &header);
	if (protocol != IPPROTO_TCP)
		claim->datagrams = !is_visible ? fragments_in(0xffff) :
				   at.limit == NO_LIMIT ? 1 : fragments_in(bpf_ntohs(header.udp_length));
	claim->syns = protocol != IPPROTO_UDP;
	return 1;
}

static __always_inline int claim_ip4(struct claim *claim, struct xdp_md *ctx, const struct limits *limit,
				     const struct iphdr *ip, __u32 ip_offset, const void *end)
{
	__u16 fragment = fragment_field(ip);
	const struct transport *next = (const void *)(ip + 1);
	__u8 protocol = ip->protocol;

	if (!has_ports(protocol) || fragment & IP4_FRAGMENT_OFFSET || ip->ihl < 5)
		return 0;

	int is_plain = ip->ihl == 5 && !fragment && (const void *)(next + 1) <= end;

	if (is_plain && protocol == IPPROTO_TCP && !is_syn_or_reset(next))
		return 0;
	*claim = (struct claim){.flow = {.family = FAMILY_V4, .addr = {ip->saddr}}};
	if (is_plain)
		return claim_plain(claim, limit, protocol, next);
	return claim_unusual(claim, ctx, limit, protocol, after_ip4(ip, ip_offset));
}

static __always_inline int claim_ip6(struct claim *claim, struct xdp_md *ctx, const struct limits *limit,
				     const struct ipv6hdr *ip, __u32 ip_offset, const void *end)
{
	const struct transport *next = (const void *)(ip + 1);
	const __be32 *addr = ip->saddr.in6_u.u6_addr32;
	__u8 protocol = ip->nexthdr;
	int is_plain = has_ports(protocol) && (const void *)(next + 1) <= end;

	if (is_plain && protocol == IPPROTO_TCP && !is_syn_or_reset(next))
		return 0;
	*claim = (struct claim){.flow = {.family = FAMILY_V6, .addr = {addr[0], addr[1], addr[2], addr[3]}}};
	if (is_plain)
		return claim_plain(claim, limit, protocol, next);

	struct cursor at;

	if (!skip_extensions(ctx, ip, ip_offset, &at, &protocol) || !may_have_ports(protocol))
		return 0;
	return claim_unusual(claim, ctx, limit, protocol, at);
}
