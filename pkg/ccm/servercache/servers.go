package servercache

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

const (
	// A change is stamped before it is committed, and by a host whose clock may be off. So each
	// list of changes overlaps the last a little, and now and then one looks much further back.
	overlap       = 10 * time.Second
	sweepInterval = 15 * time.Minute
	sweepOverlap  = 5 * time.Minute

	// missAge is how old a list may be that fails to show a server that nobody asked for before.
	missAge = time.Second
)

// servers mirrors the project's servers. Nova cannot list by ID, so the mirror is filled by one
// list of them all and then follows the changes.
type servers struct {
	client *openstack.Client
	nova   *nova.Client
	gate   *gate

	mu          sync.RWMutex
	byID        map[string]Server
	byShortName map[string][]string
	// absent holds when Nova last said, of that very ID, that there is no such server.
	absent map[string]time.Time
	// listedAt and sweptAt are when the last list, and the last wide one, began.
	listedAt, sweptAt time.Time
}

func newServers(client *openstack.Client) *servers {
	return &servers{
		client: client, nova: nova.New(client), gate: newGate(),
		byID: map[string]Server{}, byShortName: map[string][]string{}, absent: map[string]time.Time{},
	}
}

func (s *servers) get(ctx context.Context, id string, maxAge time.Duration) (Server, error) {
	if err := s.refresh(ctx, maxAge); err != nil {
		return Server{}, err
	}
	s.mu.RLock()
	_, found := s.byID[id]
	_, askedBefore := s.absent[id]
	s.mu.RUnlock()
	if !found && !askedBefore {
		// New servers come in groups, and one list brings them all.
		if err := s.refresh(ctx, min(maxAge, missAge)); err != nil {
			return Server{}, err
		}
	}
	login, err := s.client.Identity(ctx)
	if err != nil {
		return Server{}, err
	}
	// An administrator can read servers of other projects, but lists do not follow those.
	if server, found := s.peek(id); found && server.projectID == login.ProjectID {
		return server, nil
	}
	return s.confirm(ctx, id, maxAge)
}

func (s *servers) peek(id string) (Server, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	server, found := s.byID[id]
	return server, found
}

func (s *servers) confirm(ctx context.Context, id string, maxAge time.Duration) (Server, error) {
	oldest := oldestAccepted(maxAge)
	s.mu.RLock()
	server, absentAt := s.byID[id], s.absent[id]
	s.mu.RUnlock()
	if maxAge > 0 && server.ReadAt.After(oldest) {
		return server, nil
	}
	if maxAge > 0 && absentAt.After(oldest) {
		return Server{}, fmt.Errorf("%w: %s", ErrNoServer, id)
	}

	began := time.Now()
	full, err := s.nova.GetServer(ctx, id)
	if err != nil && !openstack.IsNotFound(err) {
		return Server{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.remove(id)
		s.absent[id] = began
		return Server{}, fmt.Errorf("%w: %w", ErrNoServer, err)
	}
	server = newServer(full, began)
	s.put(server)
	return server, nil
}

func (s *servers) refresh(ctx context.Context, maxAge time.Duration) error {
	oldest := oldestAccepted(maxAge)
	needed := func() bool {
		s.mu.RLock()
		defer s.mu.RUnlock()
		return !s.listedAt.After(oldest)
	}
	return s.gate.pass(ctx, needed, func() error { return s.list(ctx) })
}

// list runs within the gate, so it alone writes listedAt and sweptAt.
func (s *servers) list(ctx context.Context) error {
	began := time.Now()
	var listed []Server
	filter := nova.ServerFilter{Keep: func(full nova.Server) bool {
		listed = append(listed, newServer(full, began))
		return false
	}}
	sweep := began.Sub(s.sweptAt) > sweepInterval
	if !s.listedAt.IsZero() {
		lookBack := began.Sub(s.listedAt) + overlap
		if sweep {
			lookBack = began.Sub(s.sweptAt) + sweepOverlap
		}
		filter.ChangesSince = began.Add(s.client.Skew(openstack.Compute) - lookBack)
	}
	if _, err := s.nova.ListServers(ctx, filter); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, server := range listed {
		if server.Status == nova.StatusDeleted || server.Status == nova.StatusSoftDeleted {
			s.remove(server.ID)
		} else {
			s.put(server)
		}
	}
	s.listedAt = began
	if sweep {
		s.sweptAt = began
		maps.DeleteFunc(s.absent, func(_ string, at time.Time) bool { return began.Sub(at) > retention })
	}
	return nil
}

// put stores a server unless a read that began later has already told its state.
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
