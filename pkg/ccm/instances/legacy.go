package instances

import (
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/moorline/moorline/pkg/ccm/providerid"
	"github.com/moorline/moorline/pkg/label"
)

// The older interfaces name a Node instead of passing it. None of their methods returns
// cloudprovider.InstanceNotFound, on which callers delete the Node.
var (
	_ cloudprovider.Instances = (*Instances)(nil)
	_ cloudprovider.Zones     = (*Instances)(nil)
)

func (i *Instances) nodeNamed(name types.NodeName) *v1.Node {
	if node, err := i.nodes.Get(string(name)); err == nil {
		return node
	}
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(name)}}
}

func (i *Instances) nodeWith(providerID string) *v1.Node {
	if id, err := providerid.Parse(providerID); err == nil {
		for _, node := range i.allNodes() {
			other, err := providerid.Parse(node.Spec.ProviderID)
			if err == nil && other.Server == id.Server && (id.Region == "" || id.Region == other.Region) {
				return node
			}
		}
	}
	return &v1.Node{Spec: v1.NodeSpec{ProviderID: providerID}}
}

// describe returns the zero value beside an error, so that its callers need no branch.
func (i *Instances) describe(ctx context.Context, node *v1.Node) (cloudprovider.InstanceMetadata, error) {
	metadata, err := i.InstanceMetadata(ctx, node)
	if err != nil {
		return cloudprovider.InstanceMetadata{}, err
	}
	return *metadata, nil
}

// NodeAddresses implements cloudprovider.Instances.
func (i *Instances) NodeAddresses(ctx context.Context, name types.NodeName) ([]v1.NodeAddress, error) {
	metadata, err := i.describe(ctx, i.nodeNamed(name))
	return metadata.NodeAddresses, err
}

// NodeAddressesByProviderID implements cloudprovider.Instances.
func (i *Instances) NodeAddressesByProviderID(ctx context.Context, providerID string) ([]v1.NodeAddress, error) {
	metadata, err := i.describe(ctx, i.nodeWith(providerID))
	return metadata.NodeAddresses, err
}

// InstanceID returns the provider ID without its scheme, which the caller puts back.
func (i *Instances) InstanceID(ctx context.Context, name types.NodeName) (string, error) {
	metadata, err := i.describe(ctx, i.nodeNamed(name))
	_, id, _ := strings.Cut(metadata.ProviderID, "://")
	return id, err
}

// InstanceType implements cloudprovider.Instances.
func (i *Instances) InstanceType(ctx context.Context, name types.NodeName) (string, error) {
	metadata, err := i.describe(ctx, i.nodeNamed(name))
	return metadata.InstanceType, err
}

// InstanceTypeByProviderID implements cloudprovider.Instances.
func (i *Instances) InstanceTypeByProviderID(ctx context.Context, providerID string) (string, error) {
	metadata, err := i.describe(ctx, i.nodeWith(providerID))
	return metadata.InstanceType, err
}

// InstanceExistsByProviderID applies the rules of InstanceExists.
func (i *Instances) InstanceExistsByProviderID(ctx context.Context, providerID string) (bool, error) {
	return i.InstanceExists(ctx, i.nodeWith(providerID))
}

// InstanceShutdownByProviderID implements cloudprovider.Instances.
func (i *Instances) InstanceShutdownByProviderID(ctx context.Context, providerID string) (bool, error) {
	return i.InstanceShutdown(ctx, i.nodeWith(providerID))
}

// AddSSHKeyToAllInstances is not offered: Nova cannot add a key to a running server.
func (*Instances) AddSSHKeyToAllInstances(context.Context, string, []byte) error {
	return cloudprovider.NotImplemented
}

// CurrentNodeName returns the name that this server has in Nova, whatever its host name is.
func (i *Instances) CurrentNodeName(ctx context.Context, _ string) (types.NodeName, error) {
	self, err := i.self(ctx)
	if err != nil {
		return "", fmt.Errorf("reading this server's metadata: %w", err)
	}
	if self.Name == "" {
		return "", errors.New("this server's metadata holds no name")
	}
	return types.NodeName(self.Name), nil
}

// GetZone returns the region of the login and the availability zone of this server.
func (i *Instances) GetZone(ctx context.Context) (cloudprovider.Zone, error) {
	self, err := i.self(ctx)
	if err != nil {
		return cloudprovider.Zone{}, fmt.Errorf("reading this server's metadata: %w", err)
	}
	login, err := i.client.Identity(ctx)
	if err != nil {
		return cloudprovider.Zone{}, err
	}
	return cloudprovider.Zone{FailureDomain: label.Sanitize(self.Zone), Region: label.Sanitize(login.Region)}, nil
}

// GetZoneByProviderID implements cloudprovider.Zones.
func (i *Instances) GetZoneByProviderID(ctx context.Context, providerID string) (cloudprovider.Zone, error) {
	metadata, err := i.describe(ctx, i.nodeWith(providerID))
	return cloudprovider.Zone{FailureDomain: metadata.Zone, Region: metadata.Region}, err
}

// GetZoneByNodeName implements cloudprovider.Zones.
func (i *Instances) GetZoneByNodeName(ctx context.Context, name types.NodeName) (cloudprovider.Zone, error) {
	metadata, err := i.describe(ctx, i.nodeNamed(name))
	return cloudprovider.Zone{FailureDomain: metadata.Zone, Region: metadata.Region}, err
}
