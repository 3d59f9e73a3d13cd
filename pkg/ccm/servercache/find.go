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
	// ErrNoServer means that this login sees no such server. It may still exist in another project
	// or region, or under another name.
	ErrNoServer = errors.New("no such server")
	// ErrAmbiguous means that several servers have a Node's name.
	ErrAmbiguous = errors.New("several servers match")
	// ErrElsewhere means that a Node's provider ID names another region or kind of cloud.
	ErrElsewhere = errors.New("the Node is not in this cloud")
)

const (
	// nameAge is the maximum age of a list that a match by name relies on. Names are reused, and
	// the provider ID that results can never be changed.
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
func (c *Cache) Find(ctx context.Context, node *v1.Node, maxAge time.Duration) (Match, error) {
	if node.Spec.ProviderID != "" {
		server, err := c.byProviderID(ctx, node.Spec.ProviderID, maxAge)
		return Match{Server: server}, err
	}

	listedAt, listErr := c.servers.refresh(ctx, maxAge)
	match, err := c.servers.match(node)
	// The server of a new Node may be newer than the list. That gets less likely as the Node ages.
	newServerAge := max(time.Since(node.CreationTimestamp.Time)/4, time.Second)
	if listErr == nil && (err != nil || match.ByName) {
		if err == nil && len(systemIDs(node)) == 0 {
			newServerAge = nameAge
		}
		listedAt, listErr = c.servers.refresh(ctx, min(maxAge, newServerAge))
		match, err = c.servers.match(node)
	}
	switch {
	case listErr == nil && err == nil && !match.ByName:
		return match, nil
	case listErr != nil && !unanswered(listErr):
		return Match{}, listErr
	case err == nil && !match.ByName:
		server, err := c.servers.lookUp(ctx, match.ID, maxAge)
		return Match{Server: server}, err
	}
	// A list can lag, skip a cell or fail, and a server with the same name must not replace one that it missed.
	for _, id := range systemIDs(node) {
		if server, err := c.servers.lookUp(ctx, id, min(newServerAge, unknownUUIDAge)); !errors.Is(err, ErrNoServer) {
			return Match{Server: server}, err
		}
	}
	// A slow list is reused past its maximum age. It still shows the server of any Node that is older than it.
	if listErr == nil && time.Since(listedAt) > nameAge && listedAt.Before(node.CreationTimestamp.Time) {
		_, listErr = c.servers.refresh(ctx, 0)
	}
	if listErr != nil {
		return Match{}, listErr
	}
	return c.servers.match(node)
}

// CachedID returns the ID of a Node's server as far as is known without a request, or "".
func (c *Cache) CachedID(node *v1.Node) string {
	id, _ := c.cachedID(node)
	return id
}

func (c *Cache) cachedID(node *v1.Node) (server, region string) {
	if node.Spec.ProviderID != "" {
		id, _ := providerid.Parse(node.Spec.ProviderID)
		return id.Server, id.Region
	}
	match, _ := c.servers.match(node)
	return match.ID, ""
}

func (c *Cache) byProviderID(ctx context.Context, text string, maxAge time.Duration) (Server, error) {
	id, err := providerid.Parse(text)
	if errors.Is(err, providerid.ErrOtherProvider) {
		return Server{}, fmt.Errorf("%w: %w", ErrElsewhere, err)
	}
	if err != nil {
		return Server{}, fmt.Errorf("%w. It cannot be edited: correct the kubelet's --provider-id, "+
			"delete the Node and restart the kubelet", err)
	}
	login, err := c.client.Identity(ctx)
	if err != nil {
		return Server{}, err
	}
	if id.Region != "" && id.Region != login.Region {
		return Server{}, fmt.Errorf("%w: its provider ID names region %q and the login is for %q",
			ErrElsewhere, id.Region, login.Region)
	}
	return c.servers.get(ctx, id.Server, maxAge)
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
