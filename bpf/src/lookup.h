// Is this source banned, and is it allowed?
#pragma once

#include <bpf/bpf_endian.h>
#include "maps.h"

// Hides a value from the optimiser, which would turn masks back into branches.
#define OPAQUE(value) asm volatile("" : "+r"(value))

// Reading the clock is a call, which costs as much as the rest of a drop.
// Reading jiffies is a single load.
static __always_inline __u32 ticks_now(struct counters *cpu)
{
	__u64 jiffy = bpf_jiffies64();

	if (cpu->jiffy != jiffy) {
		__u64 nanoseconds = bpf_ktime_get_coarse_ns();

		if (cpu->now != nanoseconds >> TICK_SHIFT)
			cpu->drops_in_tick = 0;
		cpu->jiffy = jiffy;
		cpu->now = nanoseconds >> TICK_SHIFT;
		cpu->millis = nanoseconds / 1000000;
	}
	return cpu->now;
}

// The key is secret, so that no one can choose addresses that share a bucket.
static __always_inline __u64 hash(__u64 host)
{
	__u64 mixed = (host ^ hash_key[0]) * hash_key[1];

	return (mixed ^ mixed >> 32) * hash_key[2];
}

// The bucket scans have no branch: which slot matches cannot be predicted, and a
// wrong guess would stall the processor until the bucket arrives from memory.
static __always_inline __u32 scan_bucket4(const struct bucket *bucket, __u64 host)
{
	__u64 found = 0;

#pragma unroll
	for (int i = 0; i < BUCKET_WORDS; i++) {
		__u64 stamp = LOAD(bucket->words[i]);
		__s64 negative_if_equal = (stamp >> 32 ^ host) - 1;

		OPAQUE(negative_if_equal);
		found |= stamp & negative_if_equal >> 63;
	}
	return found & EXPIRY_MASK;
}

// A slot can be reused between the two loads. The tag keeps one /64 from
// being read with the expiry of another, in whichever order the loads happen.
static __always_inline __u32 scan_bucket6(const struct bucket *bucket, __u64 host, __u32 tag)
{
	__u64 found = 0;

#pragma unroll
	for (int i = 0; i < BUCKET_WORDS; i += 2) {
		__u64 stamp = LOAD(bucket->words[i + 1]);
		__u64 difference = (LOAD(bucket->words[i]) ^ host) | (stamp >> 32 ^ tag);
		__s64 negative_if_equal = (difference - 1) & ~difference;

		OPAQUE(negative_if_equal);
		found |= stamp & negative_if_equal >> 63;
	}
	return found & EXPIRY_MASK;
}

// Reports whether any running prefix of the trie holds the address. A trie answers
// with its longest match, so past an expired one we ask again for a shorter.
static __noinline int trie_holds(void *trie, __u32 family, const __be32 *addr, __u32 now)
{
	struct trie_key key = {.length = FAMILY_BITS + 32, .family = family, .addr = {addr[0]}};

	if (family == FAMILY_V6) {
		key.length = FAMILY_BITS + 128;
		key.addr[1] = addr[1];
		key.addr[2] = addr[2];
		key.addr[3] = addr[3];
	}
#pragma nounroll
	for (int lengths = 0; lengths <= 128; lengths++) {
		const struct trie_value *match = bpf_map_lookup_elem(trie, &key);

		if (!match)
			return 0;
		if (match->expiry > now)
			return 1;
		key.length = match->length - 1;
	}
	return 0;
}

static __always_inline int is_hinted(const struct bitmap *hint, const __be32 *addr)
{
	return bit_is_set(hint, bpf_ntohl(addr[0]) >> 16);
}

// A host is an IPv4 address or an IPv6 /64.
static __always_inline __u64 host_of(enum family family, const __be32 *addr)
{
	__u64 host = bpf_ntohl(addr[0]);

	return family == FAMILY_V4 ? host : host << 32 | bpf_ntohl(addr[1]);
}

static __always_inline int is_banned(const struct settings *set, enum family family, const __be32 *addr, __u32 now)
{
	__u64 host = host_of(family, addr);
	__u64 hashed = hash(host);
	__u32 index = hashed >> 32 & LOAD(set->bucket_mask[family]);
	const struct bucket *bucket = bpf_map_lookup_elem(family == FAMILY_V4 ? (void *)&hosts4 : (void *)&hosts6, &index);

	if (!bucket)
		return 0;
	if ((family == FAMILY_V4 ? scan_bucket4(bucket, host) : scan_bucket6(bucket, host, hashed)) > now)
		return 1;
	if (LOAD(bucket->words[BUCKET_WORDS - 1]) & SPILLED && trie_holds(&spill, family, addr, now))
		return 1;
	return is_hinted(&set->prefixes_hint[family], addr) && trie_holds(&prefixes, family, addr, now);
}

static __always_inline int is_allowed(const struct settings *set, enum family family, const __be32 *addr, __u32 now)
{
	return is_hinted(&set->allowed_hint[family], addr) && trie_holds(&allowed, family, addr, now);
}
