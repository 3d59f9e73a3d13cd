package service

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// lanes orders the work queue. Services that somebody has edited take turns with all others, so
// that neither waits behind a flood of the other kind, such as one batch of Nodes brings.
type lanes struct {
	mu          sync.Mutex
	isEdited    sets.Set[types.UID]
	edits, rest []types.UID
	editsNext   bool
}

// classify decides the Service's lane from its next Push or Touch on.
func (l *lanes) classify(uid types.UID, edited bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if edited {
		l.isEdited.Insert(uid)
	} else {
		l.isEdited.Delete(uid)
	}
}

func (l *lanes) Push(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isEdited.Has(uid) {
		l.edits = append(l.edits, uid)
	} else {
		l.rest = append(l.rest, uid)
	}
}

// Touch moves a Service that was edited while it waited.
func (l *lanes) Touch(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if at := slices.Index(l.rest, uid); at >= 0 && l.isEdited.Has(uid) {
		l.edits, l.rest = append(l.edits, uid), slices.Delete(l.rest, at, at+1)
	}
}

func (l *lanes) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.edits) + len(l.rest)
}

func (l *lanes) Pop() (uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.rest) == 0 || l.editsNext && len(l.edits) > 0 {
		uid, l.edits, l.editsNext = l.edits[0], l.edits[1:], false
	} else {
		uid, l.rest, l.editsNext = l.rest[0], l.rest[1:], true
	}
	return uid
}
