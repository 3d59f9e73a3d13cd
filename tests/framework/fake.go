package framework

import (
	"sync"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/loopdisk"
)

// NewFakeCloud starts a fake cloud that ends with the test.
func NewFakeCloud(t T, options fakecloud.Options) *Cloud {
	t.Helper()
	fake := fakecloud.New(options)
	check(t, fake.Listen())
	t.Cleanup(fake.Close)
	c := connect(t, fake.Config(), fake)
	c.Fake = fake
	// Its log is to hold only what the scenario causes.
	fake.ResetRequests()
	return c
}

// NewLoopDisks returns hooks that keep a fake cloud's volumes in files and attach them as loop
// devices. The pool's Root is the host root for StartCSINode. See loopdisk.Available first.
func NewLoopDisks(t T) (*loopdisk.Pool, fakecloud.DiskHooks) {
	t.Helper()
	pool, err := loopdisk.New(tempDir(t))
	check(t, err)
	t.Cleanup(func() {
		if err := pool.Close(); err != nil {
			t.Errorf("freeing the loop devices: %v", err)
		}
	})

	var mu sync.Mutex
	sizes := map[string]int64{}
	resize := func(id string, sizeGiB int) error {
		mu.Lock()
		defer mu.Unlock()
		sizes[id] = int64(sizeGiB) << 30
		return pool.Resize(id, sizes[id])
	}
	return pool, fakecloud.DiskHooks{
		Create: func(id, sourceID string, sizeGiB int) error {
			if sourceID != "" {
				if err := pool.Copy(sourceID, id); err != nil {
					return err
				}
			}
			return resize(id, sizeGiB)
		},
		Extend: resize,
		Attach: func(serverID, volumeID, _ string) error {
			mu.Lock()
			defer mu.Unlock()
			return pool.Attach(serverID, volumeID, sizes[volumeID])
		},
		Detach: pool.Detach,
	}
}
