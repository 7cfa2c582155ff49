// How much has a sender spent lately? Only the program writes these words.
#pragma once

#include "lookup.h"

// A meter is one word, so that CPUs can share it without a lock:
//
//	bits 63-40  the second in which it was last used
//	bits 39-20  passes in the second before that
//	bits 19-0   passes in that second
#define COUNT_BITS 20
#define COUNT_MASK ((1ULL << COUNT_BITS) - 1)
#define SECOND_SHIFT (2 * COUNT_BITS)

// After this, a source's slot may be reused.
#define IDLE_SECONDS 10

// A charge is what one packet asks of a budget.
struct charge {
	__u64 second; // shifted as in a meter
	__u32 millisecond;
	__u32 budget, cost;
};

// Is -1 when another CPU's clock has reached the next second before ours.
static __always_inline __s64 age_of(__u64 meter, const struct charge *charge)
{
	return (__s64)(charge->second - (meter >> SECOND_SHIFT << SECOND_SHIFT)) >> SECOND_SHIFT;
}

static __always_inline int is_idle(__u64 meter, const struct charge *charge)
{
	return !meter || (__u64)(age_of(meter, charge) + 1) > IDLE_SECONDS + 1;
}

// Reports whether the budget has room, and if so takes the cost. The previous
// second counts for as much of it as lies within the last 1000 ms. A refusal
// writes nothing, so a flood does not make CPUs contend for the word.
static __always_inline int spend(__u64 *meter, const struct charge *charge)
{
	__u64 word = LOAD(*meter);
	__s64 age = word ? age_of(word, charge) : IDLE_SECONDS;

	if (age != 0 && age != -1) {
		__u64 rolled = charge->second | (age == 1 ? (word & COUNT_MASK) << COUNT_BITS : 0);
		__u64 found = __sync_val_compare_and_swap(meter, word, rolled);

		word = found == word ? rolled : found;
	}

	__u64 overlap = age == -1 ? 1000 : 1000 - charge->millisecond;

	if ((word & COUNT_MASK) + (word >> COUNT_BITS & COUNT_MASK) * overlap / 1000 >= charge->budget)
		return 0;
	__sync_fetch_and_add(meter, charge->cost);
	return 1;
}

static __always_inline __u64 *find_meter(struct tally *tally, __u64 host)
{
#pragma unroll
	for (int i = 0; i < TALLY_SLOTS; i++)
		if (LOAD(tally->slots[i].host) == host)
			return &tally->slots[i].meter;
	return 0;
}

// The winner of a race for a slot gets it, and the loser tries the next.
static __always_inline __u64 *take_meter(struct slot *slot, __u64 host, const struct charge *charge)
{
	__u64 word = LOAD(slot->meter);

	if (!is_idle(word, charge) || __sync_val_compare_and_swap(&slot->meter, word, charge->second) != word)
		return 0;
	*(volatile __u64 *)&slot->host = host;
	return &slot->meter;
}

enum outcome { OVER_BUDGET, WITHIN_BUDGET, NO_ROOM };

// A stranger has a slot in either of two tallies. Filling them alternately keeps them
// even, so that both are seldom full before the table is.
static __always_inline enum outcome spend_as_stranger(void *table, __u32 tallies, __u64 host,
						      const struct charge *charge)
{
	__u64 hashed = hash(host);
	__u32 left_index = (hashed >> 32) * tallies >> 32, right_index = (hash(hashed) >> 32) * tallies >> 32;
	struct tally *left = bpf_map_lookup_elem(table, &left_index), *right = bpf_map_lookup_elem(table, &right_index);

	if (!left || !right)
		return NO_ROOM;

	__u64 *meter = find_meter(left, host) ?: find_meter(right, host);

#pragma unroll
	for (int i = 0; i < TALLY_SLOTS; i++)
		meter = meter ?: take_meter(&left->slots[i], host, charge) ?: take_meter(&right->slots[i], host, charge);
	if (!meter)
		return NO_ROOM;
	return spend(meter, charge) ? WITHIN_BUDGET : OVER_BUDGET;
}
