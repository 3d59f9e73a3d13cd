package instances

import (
	"context"
	"errors"
	"fmt"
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
	// A cloud that purges deleted servers at once never lists them as changed, so the servers of
	// NotReady Nodes are also read singly: one each auditInterval, once auditAge old.
	auditAge      = 2 * time.Minute
	auditInterval = 30 * time.Second
	// maxWitnesses bounds the reads that one call spends on finding a server that still exists.
	maxWitnesses = 3
)

var errAllVanished = errors.New("no other Node's server can be seen either, which looks like a fault of the cloud " +
	"or the login")

// InstanceExists is asked about Nodes that are not Ready, and one false deletes the Node. So
// every doubt is an error, and false takes Nova's own word, given just now, to a login that is
// known to cover the Node.
func (i *Instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	err := i.locate(ctx, node)
	if err == nil {
		return true, nil
	}
	serverID := provenServerID(node)
	if !errors.Is(err, servercache.ErrNoServer) || serverID == "" {
		i.reportDoubt(node, err)
		return false, err
	}

	login, err := i.client.Identity(ctx)
	if err != nil {
		return false, err
	}
	// What needs no request is checked first, since a held Node is asked about every few seconds.
	if err := covers(login, node); err != nil {
		return false, i.hold(node, serverID, err)
	}
	witnesses, others := i.witnesses(node, login)
	needsWitness := others > 0 || !hasRecord(node)
	if needsWitness && len(witnesses) == 0 {
		return false, i.hold(node, serverID, errAllVanished)
	}

	if _, err := i.inventory.Confirm(ctx, serverID, 0); !errors.Is(err, servercache.ErrNoServer) {
		i.reportDoubt(node, err)
		return err == nil, err
	}
	if needsWitness {
		if err := i.confirmAny(ctx, witnesses); err != nil {
			return false, i.hold(node, serverID, err)
		}
	}
	return false, nil
}

func (i *Instances) locate(ctx context.Context, node *v1.Node) error {
	match, err := i.inventory.Find(ctx, node, lifecycleAge)
	if err == nil && time.Since(match.ReadAt) > auditAge && i.audits.Allow() {
		_, err = i.inventory.Confirm(ctx, match.ID, auditAge)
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

// covers says why a "not found" given to login proves nothing about node, if it does not.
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
		return fmt.Errorf("it was never seen with this login, and its region label is %q, not %q", region, login.Region)
	}
	return nil
}

// witnesses returns some servers of other Nodes that existed when last seen, and how many
// other Nodes this login should be able to see.
func (i *Instances) witnesses(node *v1.Node, login openstack.Identity) (serverIDs []string, others int) {
	own := provenServerID(node)
	for _, other := range i.allNodes() {
		id := provenServerID(other)
		if id == "" || id == own {
			continue
		}
		if i.inventory.Has(id) {
			serverIDs = append(serverIDs, id)
		} else if covers(login, other) != nil {
			continue
		}
		others++
		if len(serverIDs) == maxWitnesses {
			break
		}
	}
	return serverIDs, others
}

func (i *Instances) confirmAny(ctx context.Context, serverIDs []string) error {
	reason := errAllVanished
	for _, id := range serverIDs {
		_, err := i.inventory.Confirm(ctx, id, 0)
		if err == nil {
			return nil
		}
		if !errors.Is(err, servercache.ErrNoServer) {
			reason = fmt.Errorf("the server of another Node cannot be read: %w", err)
		}
	}
	return reason
}

func (i *Instances) hold(node *v1.Node, serverID string, reason error) error {
	err := fmt.Errorf("server %s was not found, but the Node is kept: %w", serverID, reason)
	i.events.Warn(node, reasonHeld, "%v. If the server is gone, delete the Node by hand", err)
	return err
}

func (i *Instances) reportDoubt(node *v1.Node, err error) {
	switch {
	case err == nil, errors.Is(err, servercache.ErrElsewhere), errors.Is(err, context.Canceled):
	case errors.Is(err, servercache.ErrNoServer), errors.Is(err, servercache.ErrAmbiguous):
		i.reportUnmatched(node, err)
	default:
		i.events.Warn(node, reasonUnverified, "Cannot tell whether the server exists, so the Node is kept: %v", err)
	}
}
