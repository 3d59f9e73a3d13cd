package volume

import (
	"context"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// slowNova holds each attach for its server's lock, and carries it out even if its caller has left.
type slowNova struct {
	cloud    *fakecloud.Cloud
	delay    time.Duration
	timeouts atomic.Int32

	mu   sync.Mutex
	free map[string]time.Time
}

func (f *fixture) slowNova(delay time.Duration) *slowNova {
	nova := &slowNova{cloud: f.cloud, delay: delay, free: map[string]time.Time{}}
	f.transport = nova
	f.restart()
	return nova
}

func (n *slowNova) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodPost || !strings.HasSuffix(request.URL.Path, "os-volume_attachments") {
		return n.cloud.RoundTrip(request)
	}
	server := path.Dir(request.URL.Path)
	n.mu.Lock()
	wait := max(time.Until(n.free[server]), 0) + n.delay
	n.free[server] = time.Now().Add(wait)
	n.mu.Unlock()
	var reply *http.Response
	done := make(chan error, 1)
	time.AfterFunc(wait, func() {
		var err error
		reply, err = n.cloud.RoundTrip(request.WithContext(context.Background())) //nolint:bodyclose // It is passed on.
		done <- err
	})
	select {
	case err := <-done:
		return reply, err
	case <-request.Context().Done():
		n.timeouts.Add(1)
		return nil, request.Context().Err()
	}
}

func TestDetachWaitsOutAnUnansweredAttach(t *testing.T) {
	for name, c := range map[string]struct{ crash, everyServer bool }{
		"timed out": {}, "after a crash": {crash: true}, "from every server": {everyServer: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, fakecloud.CinderOptions{}, func(f *fixture) {
				f.slowNova(70 * time.Second)
				ctx, crash := context.WithCancel(f.ctx())
				defer crash()
				if c.crash {
					time.AfterFunc(time.Second, crash)
				}
				if _, err := f.Attach(ctx, AttachRequest{VolumeID: f.volumeID, ServerID: f.first}); err == nil {
					f.t.Fatal("the attach was answered")
				}
				if c.crash {
					f.restart()
				}
				if c.everyServer {
					f.first = everyServer
				}
				f.must(f.Detach(f.ctx(), f.volumeID, f.first))
				time.Sleep(time.Hour)
				f.expectStatus(f.volumeID, "available")
			})
		})
	}
}

func TestDetachWaitsOnlyWhileAnAttachCanLand(t *testing.T) {
	attaches := fakecloud.Match{Service: fakecloud.Compute, Method: "POST", Path: "os-volume_attachments"}
	for name, c := range map[string]struct {
		fault        fakecloud.Fault
		deleteServer bool
		waits        bool
	}{
		"no answer":      {fault: fakecloud.Fault{Status: 504}, waits: true},
		"server deleted": {fault: fakecloud.Fault{Status: 504}, deleteServer: true},
		"refused":        {fault: fakecloud.Fault{Status: 400}},
		"forbidden":      {fault: fakecloud.Fault{Status: 403}},
		"rolled back":    {fault: fakecloud.Fault{EndInError: true}},
		"attached":       {},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, fakecloud.CinderOptions{}, func(f *fixture) {
				c.fault.Match = attaches
				f.cloud.Inject(c.fault)
				if err := f.attach(f.volumeID, f.first); (err == nil) != (name == "attached") {
					f.t.Fatalf("the attach gave %v", err)
				}
				if c.deleteServer {
					f.cloud.DeleteServer(f.first)
				}
				started := time.Now()
				for range 2 {
					f.restart()
					f.must(f.retry(func(ctx context.Context) error { return f.Detach(ctx, f.volumeID, f.first) }))
				}
				if took := time.Since(started); c.waits != (took > time.Minute) || took > attachWindow+time.Minute {
					f.t.Errorf("the detach took %s", took)
				}
			})
		})
	}
}

func TestUnansweredAttachKeepsAnExclusiveVolumeFromASecondServer(t *testing.T) {
	run(t, fakecloud.CinderOptions{}, func(f *fixture) {
		id := f.cloud.AddVolume(fakecloud.VolumeSpec{Type: "multiattach"}).ID
		nova := f.slowNova(70 * time.Second)
		f.fails(f.attach(id, f.first), 0, "Nova")
		nova.delay = 0
		f.fails(f.attach(id, f.second), Blocked, f.first)
	})
}

func TestOneServersAttachesAreSentInTurn(t *testing.T) {
	run(t, fakecloud.CinderOptions{}, func(f *fixture) {
		nova := f.slowNova(10 * time.Second)
		var all sync.WaitGroup
		for range 24 {
			id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
			all.Go(func() {
				// A pod whose attach fails moves away.
				if err := f.attach(id, f.first); err != nil {
					if err := f.retry(func(ctx context.Context) error {
						return f.Detach(ctx, id, f.first)
					}); err != nil {
						t.Error(err)
					}
					time.Sleep(time.Hour)
					f.expectStatus(id, "available")
				}
			})
		}
		time.Sleep(time.Second)
		started := time.Now()
		if f.must(f.attach(f.volumeID, f.second)); time.Since(started) > 30*time.Second {
			t.Errorf("another server's attach took %s", time.Since(started))
		}
		all.Wait()
		if timeouts := nova.timeouts.Load(); timeouts > 0 {
			t.Errorf("%d requests timed out in Nova's queue", timeouts)
		}
	})
}

func TestSlowListDoesNotHoldUpAttaches(t *testing.T) {
	run(t, fakecloud.CinderOptions{}, func(f *fixture) {
		f.cloud.Slow(cinderCall("GET", "^volumes/detail"), 30*time.Second)
		started := time.Now()
		var all sync.WaitGroup
		for range 10 {
			id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
			all.Go(func() {
				if err := f.attach(id, f.first); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if t.Logf("ten attaches took %s", time.Since(started)); time.Since(started) > 12*time.Second {
			t.Fail()
		}
	})
}

func TestRecordOfAttachesFitsAndIgnoresGarbage(t *testing.T) {
	run(t, fakecloud.CinderOptions{}, func(f *fixture) {
		sent := sentAttaches{}
		for i := range 9 {
			sent[strings.Repeat(string(rune('a'+i)), 36)] = time.Now().Add(time.Duration(i) * time.Second)
		}
		v, err := f.Volume(f.ctx(), f.volumeID)
		f.must(err)
		v.Metadata[attachesKey] = sent.String() + " x y@z future@99999999999 past@1"
		if read := f.sentAttaches(v); len(sent.String()) > MaxText || len(read) != 5 ||
			read[strings.Repeat("i", 36)].IsZero() {
			t.Errorf("%q was read as %v", sent, read)
		}
	})
}
