package servercache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/providerid"
)

var (
	// ErrNoServer means that this login sees no such server. Whether it is gone is for the
	// caller to judge: it may be in another project or region, or go by another name.
	ErrNoServer = errors.New("no such server")
	// ErrAmbiguous means that several servers have a Node's name.
	ErrAmbiguous = errors.New("several servers match")
	// ErrElsewhere means that a Node's provider ID names another region or kind of cloud.
	ErrElsewhere = errors.New("the Node is not in this cloud")
)

const (
	// nameAge is the most that a match by name may rely on the cache: the provider ID that
	// comes of it can never be changed, and names are reused.
	nameAge = 10 * time.Second
	// unknownUUIDAge is how long a system UUID is taken to be no server's ID.
	unknownUUIDAge = 10 * time.Minute
)

// Match is a Node's server.
type Match struct {
	Server
	// ByName is set when only the name ties the two together.
	ByName bool
}

// Find returns a Node's server: by provider ID if it has one, else by system UUID, else by name.
func (inv *Cache) Find(ctx context.Context, node *v1.Node, maxAge time.Duration) (Match, error) {
	if node.Spec.ProviderID != "" {
		server, err := inv.byProviderID(ctx, node.Spec.ProviderID, maxAge)
		return Match{Server: server}, err
	}

	if err := inv.servers.refresh(ctx, maxAge); err != nil {
		return Match{}, err
	}
	match, err := inv.servers.match(node)
	if err == nil && !match.ByName {
		return match, nil
	}
	// The server of a new Node may be newer than the cache. The longer a Node has been around,
	// the less another look will show.
	patience := max(time.Since(node.CreationTimestamp.Time)/4, time.Second)
	if err == nil && len(systemIDs(node)) == 0 {
		patience = nameAge
	}
	if err := inv.servers.refresh(ctx, min(maxAge, patience)); err != nil {
		return Match{}, err
	}
	if match, err := inv.servers.match(node); err == nil && !match.ByName {
		return match, nil
	}
	// A list can lag or skip a cell, and a namesake must not stand in for the server it missed.
	for _, id := range systemIDs(node) {
		if server, err := inv.servers.confirm(ctx, id, min(patience, unknownUUIDAge)); !errors.Is(err, ErrNoServer) {
			return Match{Server: server}, err
		}
	}
	return inv.servers.match(node)
}

// CachedID returns the ID of a Node's server as far as is known without a request, or "".
func (inv *Cache) CachedID(node *v1.Node) string {
	id, _ := inv.cachedID(node)
	return id
}

func (inv *Cache) cachedID(node *v1.Node) (server, region string) {
	if node.Spec.ProviderID != "" {
		id, _ := providerid.Parse(node.Spec.ProviderID)
		return id.Server, id.Region
	}
	match, _ := inv.servers.match(node)
	return match.ID, ""
}

func (inv *Cache) byProviderID(ctx context.Context, text string, maxAge time.Duration) (Server, error) {
	id, err := providerid.Parse(text)
	if errors.Is(err, providerid.ErrOtherProvider) {
		return Server{}, fmt.Errorf("%w: %w", ErrElsewhere, err)
	}
	if err != nil {
		return Server{}, err
	}
	login, err := inv.client.Identity(ctx)
	if err != nil {
		return Server{}, err
	}
	if id.Region != "" && id.Region != login.Region {
		return Server{}, fmt.Errorf("%w: its provider ID names region %q and the login is for %q",
			ErrElsewhere, id.Region, login.Region)
	}
	return inv.servers.get(ctx, id.Server, maxAge)
}

func (s *servers) match(node *v1.Node) (Match, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	ids := systemIDs(node)
	for _, id := range ids {
		if server, found := s.byID[id]; found {
			return Match{Server: server}, nil
		}
	}
	if slices.ContainsFunc(ids, func(id string) bool { return s.absent[id].IsZero() }) {
		return Match{}, fmt.Errorf("%w: the system UUID %s has yet to be looked up", ErrNoServer, ids[0])
	}

	name := strings.ToLower(node.Name)
	var exact, related []string
	for _, id := range s.byShortName[shortName(name)] {
		switch other := strings.ToLower(s.byID[id].Name); {
		case other == name:
			exact = append(exact, id)
		case other == shortName(name), name == shortName(other):
			related = append(related, id)
		}
	}
	if len(exact) == 0 {
		exact = related
	}
	switch len(exact) {
	case 0:
		return Match{}, fmt.Errorf("%w: none has the system UUID %q or the name %q",
			ErrNoServer, node.Status.NodeInfo.SystemUUID, node.Name)
	case 1:
		return Match{Server: s.byID[exact[0]], ByName: true}, nil
	}
	slices.Sort(exact)
	return Match{}, fmt.Errorf("%w the name %q: %s", ErrAmbiguous, node.Name, strings.Join(exact, ", "))
}

func shortName(name string) string {
	short, _, _ := strings.Cut(strings.ToLower(name), ".")
	return short
}

// systemIDs returns the server IDs that a Node's system UUID may stand for. Firmware and kernels
// disagree on the byte order of its first three fields, depending on the SMBIOS version.
func systemIDs(node *v1.Node) []string {
	id, err := uuid.Parse(node.Status.NodeInfo.SystemUUID)
	if err != nil {
		return nil
	}
	swapped := id
	slices.Reverse(swapped[0:4])
	slices.Reverse(swapped[4:6])
	slices.Reverse(swapped[6:8])
	return []string{id.String(), swapped.String()}
}
