package controller

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestDuplicateFromBeforeACrashIsFoundBehindALaggingList(t *testing.T) {
	each(t, map[string]string{"volume": "volume", "snapshot": "snapshot", "backup": "backup"},
		func(f *fixture, kind string) {
			source := f.create("source")
			f.cloud.Configure(func(o *fakecloud.Options) { o.ListLag, o.Delays = 8*time.Second, fakecloud.Delays{} })
			f.cloud.Inject(fakecloud.Fault{
				Match: cinderCall("POST", "^"+kind+"s$"), Times: 1, AfterEffect: true, Disconnect: true,
			})
			if kind == "volume" {
				fails(f, f.CreateVolume, csicall.Create("a"), codes.Unavailable)
				f.restart()
				must(f, f.DeleteVolume, csicall.Delete(f.create("a")))
			} else {
				fails(f, f.CreateSnapshot, csicall.Snapshot("s", source, "type", kind), codes.Unavailable)
				f.restart()
				must(f, f.DeleteSnapshot, csicall.DeleteSnapshot(f.readySnapshot("s", source, "type", kind)))
			}
			f.expectCounts(1, 0, 0)
		})
}

// The sidecars forget a name after any code but a few, such as Unavailable.
func TestErrorIsNotFinalWhileSomethingHasTheName(t *testing.T) {
	each(t, map[string]func(f *fixture){
		"a failed volume that cannot be removed": func(f *fixture) {
			f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Writes: true}, EndInError: true})
			for range 2 {
				fails(f, f.CreateVolume, csicall.Create("a"), codes.Unavailable, "error_deleting")
			}
		},
		"a read that is forbidden": func(f *fixture) {
			f.cloud.Inject(fakecloud.Fault{Match: cinderCall("GET", "^volumes"), Skip: 1, Status: 403})
			fails(f, f.CreateVolume, csicall.Create("a"), codes.Unavailable, "403")
		},
		"a backup whose ID was never told": func(f *fixture) {
			req := csicall.Snapshot("s", f.create("a"), "type", "backup")
			f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "^backups$"), AfterEffect: true, Status: 500})
			fails(f, f.CreateSnapshot, req, codes.Unavailable)
			f.cloud.Inject(fakecloud.Fault{Match: cinderCall("GET", "^backups"), Status: 403})
			fails(f, f.CreateSnapshot, req, codes.Unavailable, "403")
		},
	}, func(f *fixture, test func(*fixture)) { test(f) })
}
