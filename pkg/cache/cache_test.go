package cache_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moorline/moorline/pkg/cache"
)

// source answers each key, but "absent", with the number of the read.
type source struct {
	*cache.Cache[string, int]
	t     *testing.T
	delay time.Duration
	err   error

	mu    sync.Mutex
	reads []string
}

func scenario(t *testing.T, delay time.Duration, play func(*testing.T, *source)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &source{t: t, delay: delay}
		s.Cache = cache.NewBatched(s.read)
		play(t, s)
	})
}

func (s *source) read(ctx context.Context, keys []string) (map[string]int, error) {
	s.mu.Lock()
	s.reads = append(s.reads, strings.Join(keys, ""))
	number := len(s.reads)
	s.mu.Unlock()
	select {
	case <-time.After(s.delay):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	values := map[string]int{}
	for _, key := range keys {
		values[key] = number
	}
	delete(values, "absent")
	return values, s.err
}

func (s *source) want(key string, maxAge time.Duration, want int) {
	s.t.Helper()
	if got, err := s.Get(s.t.Context(), key, maxAge); got != want || err != nil {
		s.t.Errorf("Get(%s, %v) = %d, %v; want %d", key, maxAge, got, err, want)
	}
}

func (s *source) wantReads(want ...string) {
	s.t.Helper()
	if !slices.Equal(s.reads, want) {
		s.t.Errorf("read %q, want %q", s.reads, want)
	}
}

func TestEachCallerChoosesTheAge(t *testing.T) {
	scenario(t, 0, func(_ *testing.T, s *source) {
		s.want("a", time.Minute, 1)
		time.Sleep(30 * time.Second)
		s.want("a", time.Minute, 1)
		s.want("a", 30*time.Second, 2)
		s.want("a", 0, 3)
	})
}

func TestMissesShareAReadAndOtherKeysDoNotWait(t *testing.T) {
	scenario(t, time.Second, func(t *testing.T, s *source) {
		began := time.Now()
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { s.want("a", time.Minute, 1) })
		}
		synctest.Wait()
		s.want("b", time.Minute, 2)
		callers.Wait()
		if took := time.Since(began); took != time.Second {
			t.Errorf("took %v", took)
		}
	})
}

func TestAgeZeroSharesOnlyAReadThatBeganAfterTheCall(t *testing.T) {
	scenario(t, time.Second, func(_ *testing.T, s *source) {
		var callers sync.WaitGroup
		callers.Go(func() { s.want("a", 0, 1) })
		synctest.Wait()
		for range 10 {
			callers.Go(func() { s.want("a", 0, 2) })
		}
		callers.Wait()
	})
}

func TestTwoSlowReadsDoNotExpireEachOther(t *testing.T) {
	scenario(t, time.Minute, func(_ *testing.T, s *source) {
		for range 100 {
			s.want("a", time.Second, 1)
			s.want("b", time.Second, 2)
		}
	})
}

func TestAReadCoversTheKeysThatAreHalfWayToExpiry(t *testing.T) {
	scenario(t, 0, func(t *testing.T, s *source) {
		s.want("a", time.Minute, 1)
		time.Sleep(40 * time.Second)
		s.want("b", time.Minute, 2)
		values, err := s.GetAll(t.Context(), []string{"a", "b", "c", "c", "absent"}, time.Minute)
		if err != nil || len(values) != 3 {
			t.Errorf("got %v, %v", values, err)
		}
		s.want("absent", time.Minute, 0)
		if _, err := s.GetAhead(t.Context(), "d", time.Minute,
			func() []string { return []string{"a", "e"} }); err != nil {
			t.Error(err)
		}
		s.wantReads("a", "b", "cabsenta", "de")
	})
}

func TestAFailureAnswersBrieflyAndSpoilsNoValue(t *testing.T) {
	for delay, remembered := range map[time.Duration]time.Duration{0: 2 * time.Second, time.Minute: time.Minute} {
		scenario(t, delay, func(t *testing.T, s *source) {
			s.want("a", time.Hour, 1)
			time.Sleep(10 * time.Minute)
			s.err = errors.New("down")
			for range 10 {
				if _, err := s.Get(t.Context(), "a", time.Minute); !errors.Is(err, s.err) {
					t.Errorf("got %v", err)
				}
				time.Sleep(remembered / 10)
			}
			s.err = nil
			s.want("a", time.Hour, 1)
			s.want("a", time.Minute, 3)
		})
	}
}

func TestAWaiterTakesOverFromAReaderThatLeft(t *testing.T) {
	scenario(t, time.Minute, func(t *testing.T, s *source) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range 2 {
			go func() {
				if _, err := s.Get(ctx, "a", time.Hour); !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("got %v", err)
				}
			}()
		}
		synctest.Wait()
		s.want("a", time.Hour, 2)
	})
}

func TestAReadUnderWayUndoesNoChange(t *testing.T) {
	for want, change := range map[int]func(*source){
		7:  func(s *source) { s.Set("a", 7) },
		11: func(s *source) { s.Update("a", func(v int) int { return v + 10 }) },
		2:  func(s *source) { s.Forget("a") },
	} {
		scenario(t, time.Second, func(_ *testing.T, s *source) {
			time.AfterFunc(time.Millisecond, func() { change(s) })
			s.want("a", time.Minute, want)
			s.want("a", time.Minute, want)
		})
	}
}

func TestKeysThatNobodyAsksForAreDropped(t *testing.T) {
	scenario(t, 0, func(t *testing.T, s *source) {
		s.want("idle", 24*time.Hour, 1)
		for range 5 {
			s.want("used", 24*time.Hour, 2)
			time.Sleep(30 * time.Minute)
		}
		s.want("new", time.Minute, 3)
		if _, found := s.Peek("idle"); found {
			t.Error("the idle key is still there")
		}
		s.want("used", 24*time.Hour, 2)
	})
}
