// Tells user space whose frames the bans drop, at a cost that a flood cannot raise.
#pragma once

#include <bpf/bpf_endian.h>
#include "maps.h"

// Each CPU reports this many drops in a tick, and after that the nth with a chance of EXACT_DROPS / n.
#define EXACT_DROPS 256ULL

// Only a benchmark sets this, and then the kernel leaves the sampling out.
volatile const __u32 unsampled;

static __always_inline void sample_drop(const struct limits *limit, struct counters *cpu, enum family family,
					const __be32 *addr)
{
	if (unsampled)
		return;

	__u32 nth = ++cpu->drops_in_tick;
	// Multiples of the golden ratio fall evenly, even among sources that take turns.
	__u32 chance = (__u32)cpu->dropped * 0x9e3779b1;

	if (__builtin_expect((__u64)chance * nth >= EXACT_DROPS << 32, 1) || LOAD(limit->observe))
		return;

	struct sample *sample = bpf_ringbuf_reserve(&samples, sizeof(*sample), 0);

	if (!sample)
		return;
	sample->addr[0] = family == FAMILY_V4 ? 0 : addr[0];
	sample->addr[1] = family == FAMILY_V4 ? 0 : addr[1];
	sample->addr[2] = family == FAMILY_V4 ? bpf_htonl(0xffff) : addr[2];
	sample->addr[3] = family == FAMILY_V4 ? addr[0] : addr[3];
	sample->nth = nth;
	bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
}
