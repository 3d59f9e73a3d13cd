package poller

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const resources = 10

type item struct {
	id   string
	read time.Time
}

type source struct {
	listTime, getTime time.Duration
	listErr           error
	lists, gets       atomic.Int32
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *source) poller() *Poller[item] {
	return New(Options[item]{
		Interval: time.Second,
		ID:       func(i item) string { return i.id },
		List: func(ctx context.Context, _ int) (page Page[item], _ error) {
			s.lists.Add(1)
			for i := range resources {
				page.Items = append(page.Items, item{strconv.Itoa(i), time.Now()})
			}
			return page, errors.Join(s.listErr, sleep(ctx, s.listTime))
		},
		Get: func(ctx context.Context, id string) (item, error) {
			s.gets.Add(1)
			return item{id, time.Now()}, sleep(ctx, s.getTime)
		},
	})
}

func getAll(t *testing.T, p *Poller[item], n int) (took time.Duration) {
	asked := time.Now()
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() {
			got, err := p.Get(t.Context(), strconv.Itoa(i), p.Soon())
			want(t, "error", err, nil)
			want(t, "ID", got.id, strconv.Itoa(i))
			want(t, "older than the question", got.read.Before(asked), false)
		})
	}
	all.Wait()
	return time.Since(asked)
}

func TestRequests(t *testing.T) {
	for name, c := range map[string]struct {
		source               *source
		waiters, lists, gets int
	}{
		"a lone waiter reads by ID":         {&source{}, 1, 0, 1},
		"several share a list":              {&source{}, resources, 1, 0},
		"what the list lacks is read by ID": {&source{}, resources + 2, 1, 2},
		"a failed list spoils no read":      {&source{listErr: errors.New("down")}, resources, 1, resources},
		"a slow cloud gets one more read":   {&source{listTime: time.Hour, getTime: time.Minute}, resources, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				getAll(t, c.source.poller(), c.waiters)
				want(t, "lists", int(c.source.lists.Load()), c.lists)
				want(t, "gets", int(c.source.gets.Load()), c.gets)
			})
		})
	}
}

func TestASlowListGivesWayToReadsByID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{listTime: 30 * time.Second}
		p := s.poller()
		want(t, "the first wait", getAll(t, p, resources), p.Soon()+slowList*time.Second)
		want(t, "the second wait", getAll(t, p, resources), p.Soon())
		want(t, "lists", int(s.lists.Load()), 1)

		s.listTime = 0
		time.Sleep(slowListPause * time.Second)
		getAll(t, p, resources)
		want(t, "lists", int(s.lists.Load()), 2)
		want(t, "gets", int(s.gets.Load()), 2*resources)
	})
}

func TestALateWaiterIsNotGivenAListThatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := (&source{listTime: time.Second}).poller()
		var early sync.WaitGroup
		early.Go(func() { getAll(t, p, 2) })
		time.Sleep(time.Second / 2)
		getAll(t, p, 2)
		early.Wait()
	})
}

func TestWatchesShareListsAndReportOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{}
		p, ready := s.poller(), time.Now().Add(time.Minute)
		busy := func(i item) bool { return i.read.Before(ready) }
		var reports atomic.Int32
		for i := range 2 * resources {
			p.Watch(t.Context(), "key", strconv.Itoa(i%resources), busy, func(i item, err error) {
				want(t, "error", err, nil)
				want(t, "busy", busy(i), false)
				reports.Add(1)
			})
		}
		ctx, cancel := context.WithCancel(t.Context())
		p.Watch(ctx, "cancelled", "0", busy, func(item, error) { t.Error("a cancelled watch reported") })
		cancel()

		time.Sleep(2 * time.Minute)
		want(t, "reports", int(reports.Load()), resources)
		want(t, "gets", s.gets.Load(), 0)
		want(t, "under 20 lists", s.lists.Load() < 20, true)
	})
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}
