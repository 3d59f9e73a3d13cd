package instances

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/providerid"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/label"
	"github.com/moorline/moorline/pkg/openstack"
)

// Reasons of the Events raised on Nodes.
const (
	reasonAmbiguous  = "ServerAmbiguous"
	reasonNotFound   = "ServerNotFound"
	reasonUnverified = "ServerUnverified"
	reasonHeld       = "NodeDeletionHeld"
)

const (
	// A cloud that purges deleted servers at once never lists them as changed. So the servers of
	// NotReady Nodes are also read by ID: one every recheckInterval, once it is recheckAge old.
	recheckAge      = 2 * time.Minute
	recheckInterval = 30 * time.Second
	// maxPeerReads bounds the reads that one call spends on finding a server that still exists.
	maxPeerReads = 3
	// noPeerAge spares each held Node a search through all the others.
	noPeerAge = 5 * time.Second
)

var errNoPeer = errors.New("the server of no other Node can be read either, which looks like a fault of the " +
	"cloud or the credentials")

// InstanceExists is asked about Nodes that are not Ready, and one false deletes the Node. So an
// unknown outcome is an error. False needs a fresh "not found" from Nova, under a login that is
// known to cover the Node and that can still read the server of another.
func (i *Instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	err := i.locate(ctx, node)
	if err == nil {
		return true, nil
	}
	serverID := provenServerID(node)
	if !errors.Is(err, servercache.ErrNoServer) || serverID == "" {
		i.reportUnverified(node, err)
		return false, err
	}

	login, err := i.client.Identity(ctx)
	if err != nil {
		return false, err
	}
	// What needs no request is checked first, since a held Node is asked about every few seconds.
	if err := covers(login, node); err != nil {
		return false, i.keep(node, serverID, fmt.Errorf("%w. Check the project and region in [Global]", err))
	}
	peers, hasPeers := i.peers(node, login)
	needsPeer := hasPeers || !hasRecord(node)
	if needsPeer && len(peers) == 0 {
		return false, i.keep(node, serverID, errNoPeer)
	}

	if _, err := i.servers.Confirm(ctx, serverID, 0); !errors.Is(err, servercache.ErrNoServer) {
		i.reportUnverified(node, err)
		return err == nil, err
	}
	if needsPeer {
		if err := i.confirmAny(ctx, peers); err != nil {
			return false, i.keep(node, serverID, err)
		}
	}
	return false, nil
}

func (i *Instances) locate(ctx context.Context, node *v1.Node) error {
	match, err := i.servers.Find(ctx, node, lifecycleAge)
	if err == nil && time.Since(match.ReadAt) > recheckAge && i.rechecks.Allow() {
		_, err = i.servers.Confirm(ctx, match.ID, recheckAge)
	}
	return err
}

// provenServerID is empty for a Node that was only ever matched by name.
func provenServerID(node *v1.Node) string {
	text := node.Spec.ProviderID
	if text == "" {
		text = "/" + node.Annotations[serverIDAnnotation]
	}
	id, err := providerid.Parse(text)
	if err != nil {
		return ""
	}
	return id.Server
}

func hasRecord(node *v1.Node) bool {
	return node.Annotations[projectAnnotation] != ""
}

// covers returns nil if login would see the Node's server, and otherwise why it might not.
func covers(login openstack.Identity, node *v1.Node) error {
	if id, err := providerid.Parse(node.Spec.ProviderID); err == nil && id.Region != "" && id.Region != login.Region {
		return fmt.Errorf("its provider ID names region %q and the login is for %q", id.Region, login.Region)
	}
	if hasRecord(node) {
		project, region := node.Annotations[projectAnnotation], node.Annotations[regionAnnotation]
		if project != login.ProjectID || region != login.Region {
			return fmt.Errorf("it was last seen in project %s, region %q, and the login is for project %s, region %q",
				project, region, login.ProjectID, login.Region)
		}
		return nil
	}
	if region := node.Labels[v1.LabelTopologyRegion]; region != label.Sanitize(login.Region) {
		return fmt.Errorf("it was never seen with this login, and its label %s is %q, not %q",
			v1.LabelTopologyRegion, region, login.Region)
	}
	return nil
}

// peers returns a few servers of other Nodes that should be readable. The most recently seen come
// first, as their cell is the most likely to be up. found is false if the login covers no other Node.
func (i *Instances) peers(node *v1.Node, login openstack.Identity) (serverIDs []string, found bool) {
	if at := i.noPeerAt.Load(); at != nil && time.Since(*at) < noPeerAge {
		return nil, true
	}
	own, seenAt := provenServerID(node), map[string]time.Time{}
	for _, other := range i.allNodes() {
		id := provenServerID(other)
		if id == "" || id == own {
			continue
		}
		at, missing := i.servers.LastSeen(id)
		if at.IsZero() && covers(login, other) != nil {
			continue
		}
		if found = true; !missing {
			serverIDs, seenAt[id] = append(serverIDs, id), at
		}
	}
	if found && len(serverIDs) == 0 {
		i.noPeerAt.Store(new(time.Now()))
	}
	slices.SortFunc(serverIDs, func(a, b string) int { return seenAt[b].Compare(seenAt[a]) })
	return serverIDs[:min(len(serverIDs), maxPeerReads)], found
}

func (i *Instances) confirmAny(ctx context.Context, serverIDs []string) error {
	reason := errNoPeer
	for _, id := range serverIDs {
		_, err := i.servers.Confirm(ctx, id, 0)
		if err == nil {
			return nil
		}
		if !errors.Is(err, servercache.ErrNoServer) {
			reason = fmt.Errorf("the server of another Node cannot be read: %w", err)
		}
	}
	return reason
}

func (i *Instances) keep(node *v1.Node, serverID string, reason error) error {
	err := fmt.Errorf("server %s was not found, but the Node is kept: %w", serverID, reason)
	i.events.Warn(node, reasonHeld, "%v. If the server is gone, delete the Node by hand", err)
	return err
}

func (i *Instances) reportUnverified(node *v1.Node, err error) {
	switch {
	case err == nil, errors.Is(err, servercache.ErrElsewhere), errors.Is(err, servercache.ErrPending),
		errors.Is(err, context.Canceled):
	case errors.Is(err, servercache.ErrNoServer), errors.Is(err, servercache.ErrAmbiguous):
		i.reportUnmatched(node, err)
	default:
		i.events.Warn(node, reasonUnverified, "Cannot tell whether the server exists, so the Node is kept: %v", err)
	}
}
