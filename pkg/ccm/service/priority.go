package service

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// priorityQueue orders the work queue. Services that somebody has edited take turns with all others, so
// that neither waits behind a flood of the other kind, such as one batch of Nodes brings.
type priorityQueue struct {
	mu          sync.Mutex
	isEdited    sets.Set[types.UID]
	edits, rest []types.UID
	editsNext   bool
}

// prioritize says whether the Service counts as edited, from its next Push or Touch on.
func (q *priorityQueue) prioritize(uid types.UID, edited bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if edited {
		q.isEdited.Insert(uid)
	} else {
		q.isEdited.Delete(uid)
	}
}

func (q *priorityQueue) Push(uid types.UID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.isEdited.Has(uid) {
		q.edits = append(q.edits, uid)
	} else {
		q.rest = append(q.rest, uid)
	}
}

// Touch moves a Service that was edited while it waited.
func (q *priorityQueue) Touch(uid types.UID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if at := slices.Index(q.rest, uid); at >= 0 && q.isEdited.Has(uid) {
		q.edits, q.rest = append(q.edits, uid), slices.Delete(q.rest, at, at+1)
	}
}

func (q *priorityQueue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.edits) + len(q.rest)
}

func (q *priorityQueue) Pop() (uid types.UID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.rest) == 0 || q.editsNext && len(q.edits) > 0 {
		uid, q.edits, q.editsNext = q.edits[0], q.edits[1:], false
	} else {
		uid, q.rest, q.editsNext = q.rest[0], q.rest[1:], true
	}
	return uid
}
