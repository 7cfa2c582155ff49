// The memory that the program shares with its one writer in user space.
// A change to `counters`, which one version takes over from another, needs a new layoutVersion in pin.go.
#pragma once

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

// An expiry counts ticks of 2^28 ns (0.27 s) of the monotonic clock, in 31 bits.
// Zero is always past, and the largest value is never reached.
#define TICK_SHIFT 28
#define EXPIRY_MASK 0x7fffffffULL

// A bucket is one cache line, made of 64-bit "stamps" that are each read and written whole:
//
//	bits 63-32  an IPv4 address, or 32 bits of an IPv6 /64's hash
//	bit  31     in the bucket's last word: some of its bans are in `spill`
//	bits 30-0   expiry
//
// An IPv4 bucket is eight stamps. An IPv6 bucket is four pairs of /64 and stamp.
#define BUCKET_WORDS 8
#define SPILLED (1ULL << 31)

struct bucket {
	__u64 words[BUCKET_WORDS];
};

enum family { FAMILY_V4, FAMILY_V6, FAMILIES };

// One trie serves both families: the family is the first part of every prefix.
#define FAMILY_BITS 32

struct trie_key {
	__u32 length;
	__u32 family;
	__be32 addr[4];
};

struct trie_value {
	__u32 expiry;
	__u32 length; // A look-up does not say which prefix matched.
};

// One bit for each 16-bit number.
struct bitmap {
	__u64 words[1024];
};

struct settings {
	__u64 drop_portless;  // protocols other than TCP and UDP
	__u64 drop_fragments; // later fragments of TCP and UDP
	// One less than the number of buckets in use, which can grow.
	__u64 bucket_mask[FAMILIES];
	struct bitmap ports;        // destination ports that a ban covers
	struct bitmap client_ports; // those of them on which a reply still passes
	// Set for the first 16 bits of every address that the trie may match.
	struct bitmap prefixes_hint[FAMILIES];
	struct bitmap allowed_hint[FAMILIES];
};

struct counters {
	__u64 passed;
	__u64 dropped;
	__u64 dropped_bytes;
	__u64 dropped_datagrams, dropped_syns; // by a budget, and not counted above
	__u64 would_drop;                      // passed only because we observe
	// The clock in ticks and milliseconds, and the jiffy in which this CPU last read it.
	__u32 now, drops_in_tick;
	__u64 millis, jiffy;
};

struct limits {
	__u64 observe;  // drop nothing, by ban or budget
	__u64 budgeted; // some budget is on
	// Packets a second. Zero turns one off.
	__u64 datagrams, proven_datagrams, syns, syn_ceiling;
	__u64 fail_open;
	__u64 stopped_clock; // in milliseconds; tests set it to run the meters on their own time
	struct bitmap ports; // destination ports that the budgets apply to
};

// A tally is a hash bucket, one cache line of strangers and their rate counters (meters), which meter.h describes.
#define TALLY_SLOTS 4

struct tally {
	struct slot {
		__u64 host, meter;
	} slots[TALLY_SLOTS];
};

struct source {
	__u64 host, family;
};

struct known_value {
	__u64 expiry, meter;
};

struct flow {
	__be32 addr[4];
	__be16 source_port, local_port;
	__u32 family;
};

// The loader sets these, and the size of every table and trie.
volatile const __u64 hash_key[3], proof_key[4];
volatile const __u32 tally_count[FAMILIES];

#define SHARED_ARRAY(name, value_type)             \
	struct {                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);  \
		__uint(map_flags, BPF_F_MMAPABLE); \
		__uint(max_entries, 1);            \
		__type(key, __u32);                \
		__type(value, value_type);         \
	} name SEC(".maps")

#define TRIE(name)                                    \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_LPM_TRIE);  \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__uint(max_entries, 1);               \
		__type(key, struct trie_key);         \
		__type(value, struct trie_value);     \
	} name SEC(".maps")

#define HASH(name, key_type, value_type)              \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_HASH);      \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__uint(max_entries, 1);               \
		__type(key, key_type);                \
		__type(value, value_type);            \
	} name SEC(".maps")

SHARED_ARRAY(settings, struct settings);
SHARED_ARRAY(hosts4, struct bucket); // banned /32s
SHARED_ARRAY(hosts6, struct bucket); // banned /64s
TRIE(spill);                         // banned /32s and /64s that found their bucket full
TRIE(prefixes);                      // bans of every other length
TRIE(allowed);

SHARED_ARRAY(limits, struct limits);
HASH(known, struct source, struct known_value);
HASH(flows, struct flow, __u64);
// User space never maps these, but a shared array starts on a cache line.
SHARED_ARRAY(datagrams4, struct tally);
SHARED_ARRAY(datagrams6, struct tally);
SHARED_ARRAY(syns4, struct tally);
SHARED_ARRAY(syns6, struct tally);

// The SYNs of each of these together have a meter.
enum sender { STRANGER, KNOWN, PROVEN, SENDERS };

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SENDERS);
	__type(key, __u32);
	__type(value, __u64);
} ceilings SEC(".maps");

// The strangers that have proven their address, which proof.h describes.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << 16);
	__type(key, __u32);
	__type(value, __u64);
} proofs SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct counters);
} counters SEC(".maps");

// A frame that a ban has dropped. An IPv4 address is mapped into IPv6.
struct sample {
	__be32 addr[4];
	__u32 nth; // of its CPU's drops in this tick
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} samples SEC(".maps");

// Reads a word that user space may be writing, exactly once.
#define LOAD(word) (*(volatile const __u64 *)&(word))

static __always_inline int bit_is_set(const struct bitmap *map, __u16 bit)
{
	return LOAD(map->words[bit / 64]) >> (bit % 64) & 1;
}
