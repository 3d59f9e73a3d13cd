// Package inflight turns away an operation while another one holds the same key.
package inflight

import "sync"

// Set holds the keys of the running operations. The zero value is ready to use.
type Set struct {
	keys sync.Map
}

// Begin claims key. If ok, the caller must call end when its operation is over.
func (s *Set) Begin(key string) (end func(), ok bool) {
	if _, taken := s.keys.LoadOrStore(key, struct{}{}); taken {
		return nil, false
	}
	return func() { s.keys.Delete(key) }, true
}
