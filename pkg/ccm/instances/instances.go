// Package instances answers the framework's questions about Nodes: which server each one is,
// its addresses and topology, and whether it is shut down or gone.
package instances

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/nodeevent"
	"github.com/moorline/moorline/pkg/ccm/providerid"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/label"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// How old an answer from the server cache may be.
const (
	// refreshAge lets one set of lists serve the framework's whole loop over the Nodes.
	refreshAge = 45 * time.Second
	// lifecycleAge bounds how late a stopped or deleted server is noticed.
	lifecycleAge = 20 * time.Second
	// retryAge applies when the cached answer would not let a Node join.
	retryAge = 2 * time.Second
)

// Self describes the server that this process runs on.
type Self struct {
	Name string
	Zone string
}

// Options are the parts that Instances is made of.
type Options struct {
	Client     *openstack.Client
	Servers    *servercache.Cache
	Networking config.Networking
	// Regional puts the region into new provider IDs.
	Regional bool
	Nodes    corelisters.NodeLister
	Recorder record.EventRecorder
	// Self reads this server's metadata. Only CurrentNodeName and GetZone call it.
	Self func(context.Context) (Self, error)
}

// Instances implements cloudprovider.InstancesV2, and on top of it Instances and Zones.
type Instances struct {
	client     *openstack.Client
	servers    *servercache.Cache
	networking config.Networking
	regional   bool
	nodes      corelisters.NodeLister
	events     *nodeevent.Recorder
	self       func(context.Context) (Self, error)
	rechecks   *rate.Limiter
	// noPeerAt is when the server of no Node could last be read.
	noPeerAt atomic.Pointer[time.Time]
}

var _ cloudprovider.InstancesV2 = (*Instances)(nil)

// New does no I/O.
func New(options Options) *Instances {
	return &Instances{
		client:     options.Client,
		servers:    options.Servers,
		networking: options.Networking,
		regional:   options.Regional,
		nodes:      options.Nodes,
		events:     nodeevent.New(options.Recorder),
		self:       options.Self,
		rechecks:   rate.NewLimiter(rate.Every(recheckInterval), 1),
	}
}

// InstanceMetadata returns the provider ID, addresses, type, zone and region of a Node.
func (i *Instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	match, err := i.servers.Find(ctx, node, refreshAge)
	if err == nil && Joining(node) && match.Status != nova.StatusActive {
		// It was last seen before it booted, perhaps with no zone yet, and labels are set only once.
		match, err = i.servers.Find(ctx, node, retryAge)
	}
	if err != nil {
		i.reportUnmatched(node, err)
		return nil, err
	}
	login, err := i.client.Identity(ctx)
	if err != nil {
		return nil, err
	}
	addresses, err := i.addresses(ctx, node, match.Server)
	if err != nil {
		return nil, fmt.Errorf("reading the addresses of server %s: %w", match.ID, err)
	}
	id := providerid.ID{Server: match.ID}
	if i.regional {
		id.Region = login.Region
	}
	metadata := &cloudprovider.InstanceMetadata{
		ProviderID:    id.String(),
		NodeAddresses: addresses,
		InstanceType:  i.instanceType(ctx, match.Server),
		Zone:          label.Sanitize(match.Zone),
		Region:        label.Sanitize(login.Region),
	}
	if host := label.Sanitize(match.HostID); host != "" {
		metadata.AdditionalLabels = map[string]string{HostIDLabel: host}
	}
	return metadata, nil
}

// InstanceShutdown reports whether the Node's server is stopped or shelved.
func (i *Instances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	match, err := i.servers.Find(ctx, node, lifecycleAge)
	if err != nil {
		return false, err
	}
	return slices.Contains([]string{nova.StatusShutoff, nova.StatusShelved, nova.StatusShelvedOffloaded},
		match.Status), nil
}

// instanceType is empty while the flavor cannot be read for a temporary reason. The
// labeler fills it in later, so that the Node need not wait.
func (i *Instances) instanceType(ctx context.Context, server servercache.Server) string {
	name, err := i.servers.FlavorName(ctx, server)
	if err == nil && (name == "" || label.Sanitize(name) != name) {
		// Existing node selectors expect the ID where the name is no label value.
		var id string
		id, err = i.servers.FlavorID(ctx, server)
		name = cmp.Or(id, name)
	}
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot read a flavor yet", "server", server.ID, "err", err)
		return ""
	}
	return label.Sanitize(name)
}

func (i *Instances) reportUnmatched(node *v1.Node, err error) {
	switch {
	case errors.Is(err, servercache.ErrAmbiguous):
		i.events.Warn(node, reasonAmbiguous, "%v. Start the kubelet with --provider-id, or rename a server", err)
	case errors.Is(err, servercache.ErrNoServer) && node.Spec.ProviderID == "" && Joining(node):
		i.events.Warn(node, reasonNotFound, "The Node cannot be initialised: %v. Check the project and region in "+
			"[Global], or start the kubelet with --provider-id. If the server is gone, delete the Node", err)
	case errors.Is(err, servercache.ErrNoServer) && node.Spec.ProviderID == "":
		i.events.Warn(node, reasonNotFound,
			"%v. The Node is kept, because it has no provider ID. If its server is gone, delete the Node", err)
	case errors.Is(err, servercache.ErrNoServer) && Joining(node):
		i.events.Warn(node, reasonNotFound, "The Node cannot be initialised: %v. "+
			"Check the kubelet's --provider-id, and the project and region in [Global]", err)
	}
}

// Joining reports whether the Node still waits for the cloud node controller.
func Joining(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Key == cloudproviderapi.TaintExternalCloudProvider
	})
}

func (i *Instances) allNodes() []*v1.Node {
	nodes, _ := i.nodes.List(labels.Everything()) // A lister reads memory and cannot fail.
	return nodes
}
