package load

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// Clients that need not be simultaneous connect this many at a time.
const concurrentClients = 32

// request times each request, together with the connection that it had to make.
func (j Job) request(ctx context.Context, report func(Result) error) (err error) {
	var mu sync.Mutex
	results, waits, start := make([]Result, len(j.Splits)+1), make([][]time.Duration, len(j.Splits)+1), time.Now()
	note := func(began time.Time, err error) (now time.Time) {
		now = time.Now()
		split, _ := slices.BinarySearch(j.Splits, now.Sub(start))
		mu.Lock()
		defer mu.Unlock()
		results[split].count(err)
		waits[split] = append(waits[split], now.Sub(began))
		return now
	}
	var clients sync.WaitGroup
	for i := range j.Clients {
		clients.Go(func() { j.requestInLoop(ctx, j.First+i, note) })
	}
	clients.Wait()

	bounds := slices.Concat([]time.Duration{0}, j.Splits, []time.Duration{time.Since(start)})
	for i, result := range results {
		if result.Took = bounds[i+1] - bounds[i]; len(waits[i]) > 0 {
			slices.Sort(waits[i])
			result.Median, result.P99 = waits[i][len(waits[i])/2], waits[i][len(waits[i])*99/100]
		}
		err = errors.Join(err, report(result))
	}
	return err
}

func (j Job) requestInLoop(ctx context.Context, client int, note func(began time.Time, err error) time.Time) {
	step := j.Clients
	if j.Stays {
		step = 0
	}
	// The first connections end at different times, and so do all later ones.
	for requests := 1 + client%max(1, j.RequestsEach); ctx.Err() == nil; requests, client = j.RequestsEach, client+step {
		began := time.Now()
		s, err := j.connect(context.WithoutCancel(ctx), client)
		if err != nil {
			note(began, err)
			pause(ctx, timeout/100)
			continue
		}
		for ; err == nil && ctx.Err() == nil && (requests > 0 || j.RequestsEach == 0); requests-- {
			err = s.get()
			if began = note(began, err); j.Pause > 0 {
				pause(ctx, j.Pause)
				began = time.Now()
			}
		}
		s.Close()
	}
}

func (j Job) eachClient(ctx context.Context, visit func(client int) error) (result Result) {
	var mu sync.Mutex
	var workers sync.WaitGroup
	for worker := range concurrentClients {
		workers.Go(func() {
			for i := worker; i < j.Clients && ctx.Err() == nil; i += concurrentClients {
				err := visit(j.First + i)
				mu.Lock()
				result.count(err)
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return result
}

func (j Job) idle(ctx context.Context, report func(Result) error) error {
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

func (j Job) visit(ctx context.Context) Result {
	return j.eachClient(ctx, func(client int) error {
		conn, err := dial(ctx, client, target)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
