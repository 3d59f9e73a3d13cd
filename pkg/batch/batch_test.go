package batch_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moorline/moorline/pkg/batch"
)

const window = 100 * time.Millisecond

func TestConcurrentCallsShareOneFlushAndKeepTheirOwnErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errOdd, flushes := errors.New("odd"), 0
		merger := batch.New(window, func(_ context.Context, _ string, items []int) []error {
			flushes++
			errs := make([]error, len(items))
			for i, item := range items {
				if item%2 == 1 {
					errs[i] = errOdd
				}
			}
			return errs
		})
		var callers sync.WaitGroup
		for i := range 200 {
			callers.Go(func() {
				if err := merger.Do(t.Context(), "router", i); errors.Is(err, errOdd) != (i%2 == 1) {
					t.Errorf("item %d: %v", i, err)
				}
			})
		}
		callers.Wait()
		if flushes != 1 {
			t.Errorf("%d flushes, want 1", flushes)
		}
	})
}

func TestOneKeyIsSerialAndOthersDoNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		merger := batch.New(window, func(context.Context, string, []int) []error {
			time.Sleep(time.Minute)
			return nil
		})
		start := time.Now()
		var callers sync.WaitGroup
		expect := func(key string, want time.Duration) {
			callers.Go(func() {
				if err := merger.Do(t.Context(), key, 0); err != nil || time.Since(start) != want {
					t.Errorf("%s: %v after %v, want success after %v", key, err, time.Since(start), want)
				}
			})
		}
		expect("a", window+time.Minute)
		time.Sleep(time.Second)
		expect("a", 2*(window+time.Minute))
		expect("b", time.Second+window+time.Minute)
		callers.Wait()
	})
}

func TestFlushLastsUntilItsLastCallerGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var flushed []time.Duration
		var lasted time.Duration
		merger := batch.New(window, func(ctx context.Context, _ string, items []time.Duration) []error {
			<-ctx.Done()
			flushed, lasted = slices.Sorted(slices.Values(items)), time.Since(start)
			return batch.Fail(len(items), ctx.Err())
		})
		var callers sync.WaitGroup
		for _, patience := range []time.Duration{window / 2, time.Second, time.Minute} {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if err := merger.Do(ctx, "a", patience); err == nil || time.Since(start) != patience {
					t.Errorf("caller with %v got %v after %v", patience, err, time.Since(start))
				}
			})
		}
		callers.Wait()
		synctest.Wait()
		if !slices.Equal(flushed, []time.Duration{time.Second, time.Minute}) || lasted != time.Minute {
			t.Errorf("flushed %v for %v", flushed, lasted)
		}
	})
}
