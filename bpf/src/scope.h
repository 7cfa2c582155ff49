// Does a ban cover this packet? Only a banned source's packets get this far, so a
// packet that hides its destination port is covered: it may be for a guarded one.
#pragma once

#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <bpf/bpf_endian.h>
#include "maps.h"

#define MAX_EXTENSION_HEADERS 8
#define NO_LIMIT 0xffffffff

#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10

#define DNS_PORT 53
#define NTP_PORT 123

#define IP4_MORE_FRAGMENTS 0x2000
#define IP4_FRAGMENT_OFFSET 0x1fff
#define IP6_FRAGMENT_OFFSET 0xfff8

enum {
	ICMP4_UNREACHABLE = 3,
	ICMP4_FRAGMENTATION_NEEDED = 4, // a code of ICMP4_UNREACHABLE
	ICMP6_PACKET_TOO_BIG = 2,
	ICMP6_LISTENER_QUERY = 130, // first of multicast listener and neighbour discovery
	ICMP6_REDIRECT = 137,       // and their last
	ICMP6_LISTENER_REPORT_V2 = 143,
};

// The first four bytes of any header that follows IP.
union header {
	struct {
		__be16 source, destination;
	} ports;
	struct {
		__u8 type, code;
	} icmp;
	struct {
		__u8 next, length;
		__be16 fragment;
	} extension;
};

// The start of a TCP or UDP header. Reassembly cuts a first fragment to a multiple
// of 8 bytes, so TCP's flags can be believed only in one that holds all 16.
struct transport {
	__be16 source, destination, udp_length;
	__u8 unused[7], tcp_flags;
	__be16 tcp_window;
};

// A position in the frame. In a first fragment, limit is where the IP packet ends:
// the padding after it is not what reassembly will put there.
struct cursor {
	__u32 offset, limit;
};

static __always_inline int read_bytes(struct xdp_md *ctx, struct cursor at, void *to, __u64 size)
{
	return at.offset + size <= at.limit && !bpf_xdp_load_bytes(ctx, at.offset, to, size);
}

static __always_inline int read_header(struct xdp_md *ctx, struct cursor at, union header *header)
{
	return read_bytes(ctx, at, header, sizeof(*header));
}

static __always_inline int has_ports(__u8 protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
}

static __always_inline int is_extension(__u8 protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING || protocol == IPPROTO_FRAGMENT ||
	       protocol == IPPROTO_AH || protocol == IPPROTO_DSTOPTS;
}

static __always_inline int may_have_ports(__u8 protocol)
{
	return has_ports(protocol) || is_extension(protocol);
}

static __always_inline __u16 fragment_field(const struct iphdr *ip)
{
	return bpf_ntohs(ip->frag_off) & (IP4_MORE_FRAGMENTS | IP4_FRAGMENT_OFFSET);
}

static __always_inline struct cursor after_ip4(const struct iphdr *ip, __u32 ip_offset)
{
	return (struct cursor){ip_offset + ip->ihl * 4, fragment_field(ip) ? ip_offset + bpf_ntohs(ip->tot_len) : NO_LIMIT};
}

// Finds the header after IPv6's extensions, and returns 0 for a later fragment,
// which has none. If the chain is too long or cut short, protocol stays an extension.
static __always_inline int skip_extensions(struct xdp_md *ctx, const struct ipv6hdr *ip, __u32 ip_offset,
					   struct cursor *at, __u8 *protocol)
{
	__u32 packet_end = ip_offset + sizeof(*ip) + bpf_ntohs(ip->payload_len);
	union header header = {};

	*at = (struct cursor){ip_offset + sizeof(*ip), NO_LIMIT};
// Linux 6.1 rejects the shape that clang gives this loop unless it is unrolled.
#pragma unroll
	for (int seen = 0; seen < MAX_EXTENSION_HEADERS; seen++) {
		__u8 kind = *protocol;

		if (!is_extension(kind) || !read_header(ctx, *at, &header))
			break;
		*protocol = header.extension.next;
		if (kind == IPPROTO_FRAGMENT) {
			if (bpf_ntohs(header.extension.fragment) & IP6_FRAGMENT_OFFSET)
				return 0;
			at->offset += 8;
			at->limit = packet_end;
		} else if (kind == IPPROTO_AH) {
			at->offset += (header.extension.length + 2) * 4;
		} else {
			at->offset += (header.extension.length + 1) * 8;
		}
	}
	return 1;
}

// No connection is tracked, so a reply is known by its form: a TCP segment that cannot open
// a connection, or a datagram from a name or time server. Not static, so that the verifier walks it once.
__noinline int is_reply(struct xdp_md *ctx, __u32 protocol, __u32 offset, __u32 limit)
{
	struct cursor at = {offset, limit};
	struct transport header = {};

	if (protocol == IPPROTO_TCP)
		return read_bytes(ctx, at, &header, sizeof(header)) && header.tcp_flags & (TCP_ACK | TCP_RST);
	return read_bytes(ctx, at, &header, sizeof(header.source)) &&
	       (header.source == bpf_htons(DNS_PORT) || header.source == bpf_htons(NTP_PORT));
}

static __always_inline int covers_port(struct xdp_md *ctx, const struct settings *set, __u8 protocol, struct cursor at,
				       const union header *header)
{
	__u16 port = bpf_ntohs(header->ports.destination);

	return bit_is_set(&set->ports, port) &&
	       !(LOAD(set->drop_portless) && bit_is_set(&set->client_ports, port) &&
		 is_reply(ctx, protocol, at.offset, at.limit));
}

static __always_inline int keeps_ip4_working(const union header *header)
{
	return header->icmp.type == ICMP4_UNREACHABLE && header->icmp.code == ICMP4_FRAGMENTATION_NEEDED;
}

static __always_inline int keeps_ip6_working(const union header *header)
{
	__u8 type = header->icmp.type;

	return type == ICMP6_PACKET_TOO_BIG || type == ICMP6_LISTENER_REPORT_V2 ||
	       (type >= ICMP6_LISTENER_QUERY && type <= ICMP6_REDIRECT);
}

// A later fragment has no port. While any port is open to the source it passes,
// and is useless unless its first fragment passed too.
static __always_inline int covers_later_fragment(const struct settings *set, int has_hidden_ports)
{
	return has_hidden_ports ? LOAD(set->drop_fragments) : LOAD(set->drop_portless);
}

static __always_inline int covers_ip4(struct xdp_md *ctx, const struct settings *set, const struct iphdr *ip,
				      __u32 ip_offset, const void *end)
{
	__u16 fragment = fragment_field(ip);
	const union header *next = (const void *)(ip + 1);
	__u8 protocol = ip->protocol;

	if (ip->ihl == 5 && !fragment && has_ports(protocol) && (const void *)(next + 1) <= end)
		return covers_port(ctx, set, protocol, (struct cursor){ip_offset + sizeof(*ip), NO_LIMIT}, next);

	struct cursor at = after_ip4(ip, ip_offset);
	union header header = {};

	if (ip->ihl < 5)
		return 1;
	if (fragment & IP4_FRAGMENT_OFFSET)
		return covers_later_fragment(set, has_ports(protocol));
	if (has_ports(protocol))
		return !read_header(ctx, at, &header) || covers_port(ctx, set, protocol, at, &header);
	if (protocol == IPPROTO_ICMP && read_header(ctx, at, &header) && keeps_ip4_working(&header))
		return 0;
	return LOAD(set->drop_portless);
}

static __always_inline int covers_ip6(struct xdp_md *ctx, const struct settings *set, const struct ipv6hdr *ip,
				      __u32 ip_offset, const void *end)
{
	const union header *next = (const void *)(ip + 1);
	__u8 protocol = ip->nexthdr;

	if (has_ports(protocol) && (const void *)(next + 1) <= end)
		return covers_port(ctx, set, protocol, (struct cursor){ip_offset + sizeof(*ip), NO_LIMIT}, next);

	struct cursor at;
	union header header = {};

	if (!skip_extensions(ctx, ip, ip_offset, &at, &protocol))
		return covers_later_fragment(set, may_have_ports(protocol));
	if (is_extension(protocol))
		return 1;
	if (has_ports(protocol))
		return !read_header(ctx, at, &header) || covers_port(ctx, set, protocol, at, &header);
	if (protocol == IPPROTO_ICMPV6 && read_header(ctx, at, &header) && keeps_ip6_working(&header))
		return 0;
	return LOAD(set->drop_portless);
}
