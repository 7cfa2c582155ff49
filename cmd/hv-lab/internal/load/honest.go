package load

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A crowd that need not be simultaneous arrives this many at a time.
const abreast = 32

// together runs n workers, and sums their tallies.
func together(n int, work func(worker int, tally *Tally)) (sum Tally) {
	tallies, began := make([]Tally, n), time.Now()
	var workers sync.WaitGroup
	for i := range tallies {
		workers.Go(func() { work(i, &tallies[i]) })
	}
	workers.Wait()
	for _, tally := range tallies {
		sum.add(tally)
	}
	sum.Took = time.Since(began)
	return sum
}

// request times each request, together with the connection that it had to make.
func (j Job) request(ctx context.Context) Tally {
	waits := make([][]time.Duration, j.Clients)
	sum := together(j.Clients, func(i int, tally *Tally) {
		// The first connections end at different times, and so do all later ones.
		for requests := 1 + i%max(1, j.RequestsEach); ctx.Err() == nil; requests = j.RequestsEach {
			began := time.Now()
			s, err := j.connect(context.WithoutCancel(ctx), j.First+i)
			if err != nil {
				tally.count(err)
				time.Sleep(patience / 100)
				continue
			}
			for ; err == nil && ctx.Err() == nil && (requests > 0 || j.RequestsEach == 0); requests-- {
				err = s.get()
				tally.count(err)
				now := time.Now()
				waits[i], began = append(waits[i], now.Sub(began)), now
			}
			s.Close()
		}
	})
	if all := slices.Concat(waits...); len(all) > 0 {
		slices.Sort(all)
		sum.P99 = all[len(all)*99/100]
	}
	return sum
}

func (j Job) eachClient(ctx context.Context, visit func(client int) error) Tally {
	return together(abreast, func(worker int, tally *Tally) {
		for i := worker; i < j.Clients && ctx.Err() == nil; i += abreast {
			tally.count(visit(j.First + i))
		}
	})
}

func (j Job) idle(ctx context.Context, report func(Tally) error) error {
	var held sync.WaitGroup
	err := report(j.eachClient(ctx, func(client int) error {
		s, err := j.connect(ctx, client)
		if err != nil {
			return err
		}
		held.Add(1)
		context.AfterFunc(ctx, func() { s.Close(); held.Done() })
		return s.get()
	}))
	held.Wait()
	return err
}

func (j Job) visit(ctx context.Context) Tally {
	return j.eachClient(ctx, func(client int) error {
		conn, err := dial(ctx, client)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
