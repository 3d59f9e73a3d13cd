package loadbalancer

import "sync"

// keyedLocks gives each key a lock of its own, so that a hanging request on one load balancer
// holds up no other.
type keyedLocks struct {
	mutex sync.Mutex
	held  map[string]chan struct{}
}

func (k *keyedLocks) lock(key string) (unlock func()) {
	for {
		k.mutex.Lock()
		released, taken := k.held[key]
		if !taken {
			break
		}
		k.mutex.Unlock()
		<-released
	}
	defer k.mutex.Unlock()
	if k.held == nil {
		k.held = map[string]chan struct{}{}
	}
	released := make(chan struct{})
	k.held[key] = released
	return func() {
		k.mutex.Lock()
		defer k.mutex.Unlock()
		delete(k.held, key)
		close(released)
	}
}
