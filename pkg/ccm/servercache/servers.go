package servercache

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

const (
	// Nova stamps a change before it commits it, and on a host whose clock may be off. So each list
	// of changes overlaps the last a little, and a periodic resync looks much further back.
	overlap        = 10 * time.Second
	resyncInterval = 15 * time.Minute
	resyncOverlap  = 5 * time.Minute

	// missAge is the maximum age of a list that lacks a server which nobody asked for before.
	missAge = time.Second
	// listRetryPause separates the tries of a list that gets no answer.
	listRetryPause = 15 * time.Second
	// retention is how long flavors, network names and what is known of unlisted servers are kept.
	retention = 30 * time.Minute
)

// servers mirrors the project's servers. Nova cannot list by ID, so one list of all servers fills
// the mirror, and lists of changes keep it current. What lists do not show is read by ID.
type servers struct {
	client *openstack.Client
	nova   *nova.Client
	// lists holds the time at which the last list began.
	lists   *cache.Value[time.Time]
	lookups lookups

	// Only list uses these, and it never runs twice at once.
	listedAt, resyncedAt time.Time

	mu          sync.RWMutex
	byID        map[string]Server
	byShortName map[string][]string
	// absent holds when Nova last answered a read of that ID with "not found".
	absent map[string]time.Time
	// listErr is set while lists get no answer, and listRetryAt is when to try the next.
	listErr     error
	listRetryAt time.Time
}

func newServers(client *openstack.Client) *servers {
	s := &servers{
		client: client, nova: nova.New(client), lookups: newLookups(),
		byID: map[string]Server{}, byShortName: map[string][]string{}, absent: map[string]time.Time{},
	}
	s.lists = cache.NewValue(s.list)
	return s
}

func (s *servers) get(ctx context.Context, id string, maxAge time.Duration) (Server, error) {
	_, err := s.refresh(ctx, maxAge)
	if err == nil && s.isNew(id) {
		// New servers come in groups, and one list brings them all.
		_, err = s.refresh(ctx, min(maxAge, missAge))
	}
	if unanswered(err) {
		return s.lookUp(ctx, id, maxAge)
	}
	if err != nil {
		return Server{}, err
	}
	login, err := s.client.Identity(ctx)
	if err != nil {
		return Server{}, err
	}
	// An administrator can read servers of other projects, but lists do not follow those.
	if server, found := s.peek(id); found && server.projectID == login.ProjectID {
		return server, nil
	}
	return s.lookUp(ctx, id, maxAge)
}

func (s *servers) isNew(id string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, found := s.byID[id]
	return !found && s.absent[id].IsZero() && !s.lookups.tried(id)
}

func (s *servers) peek(id string) (Server, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	server, found := s.byID[id]
	return server, found
}

// unanswered reports a failed list after which reads by ID may still work. A list waits for every
// cell of Nova, while a read by ID needs only one.
func unanswered(err error) bool { return openstack.KindOf(err) == openstack.Unavailable }

// refresh brings the mirror up to date and returns when its last list began. While lists get no
// answer it fails at once, and retries in the background.
func (s *servers) refresh(ctx context.Context, maxAge time.Duration) (time.Time, error) {
	s.mu.Lock()
	err := s.listErr
	retry := err != nil && !time.Now().Before(s.listRetryAt)
	if retry {
		s.listRetryAt = time.Now().Add(listRetryPause)
	}
	s.mu.Unlock()
	if err == nil {
		return s.lists.Get(ctx, maxAge)
	}
	if retry {
		go s.lists.Get(ctx, missAge) //nolint:errcheck // list records its own outcome.
	}
	return time.Time{}, err
}

func (s *servers) list(ctx context.Context) (time.Time, error) {
	began := time.Now()
	var listed []Server
	filter := nova.ServerFilter{Keep: func(full nova.Server) bool {
		listed = append(listed, newServer(full, began))
		return false
	}}
	resync := began.Sub(s.resyncedAt) > resyncInterval
	if !s.listedAt.IsZero() {
		since := s.listedAt.Add(-overlap)
		if resync {
			since = s.resyncedAt.Add(-resyncOverlap)
		}
		filter.ChangesSince = began.Add(s.client.Skew(openstack.Compute) - began.Sub(since))
	}
	_, err := s.nova.ListServers(ctx, filter)
	if err != nil && ctx.Err() != nil {
		return began, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && s.listErr != nil {
		s.lookups.forget(time.Now().Add(maxBackoff)) // Nova is back, so every server gets a new first try.
	}
	if s.listErr = nil; unanswered(err) {
		s.listErr, s.listRetryAt = err, time.Now().Add(listRetryPause)
	}
	if err != nil {
		return began, err
	}
	s.store(listed)
	s.listedAt = began
	if resync {
		s.resyncedAt = began
		maps.DeleteFunc(s.absent, func(_ string, at time.Time) bool { return began.Sub(at) > absentRetention })
		s.lookups.forget(began.Add(-retention))
	}
	return began, nil
}

func (s *servers) store(listed []Server) {
	for _, server := range listed {
		if server.Status == nova.StatusDeleted || server.Status == nova.StatusSoftDeleted {
			s.remove(server.ID)
		} else {
			s.put(server)
		}
		s.lookups.answered(server.ID)
	}
}

// put stores a server, unless a read that began later has already given its state.
func (s *servers) put(server Server) {
	if s.byID[server.ID].ReadAt.After(server.ReadAt) || s.absent[server.ID].After(server.ReadAt) {
		return
	}
	s.remove(server.ID)
	delete(s.absent, server.ID)
	s.byID[server.ID] = server
	short := shortName(server.Name)
	s.byShortName[short] = append(s.byShortName[short], server.ID)
}

func (s *servers) remove(id string) {
	server, found := s.byID[id]
	if !found {
		return
	}
	delete(s.byID, id)
	short := shortName(server.Name)
	s.byShortName[short] = slices.DeleteFunc(s.byShortName[short], func(other string) bool { return other == id })
	if len(s.byShortName[short]) == 0 {
		delete(s.byShortName, short)
	}
}

func errNoServer(id string) error {
	return fmt.Errorf("%w: Nova has none with the ID %s", ErrNoServer, id)
}
