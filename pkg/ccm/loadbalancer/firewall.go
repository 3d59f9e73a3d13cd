package loadbalancer

import (
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/securitygroup"
)

func newFirewall(options Options) model.Firewall {
	lb := options.Config.LoadBalancer
	settings := securitygroup.Settings{
		Cluster: options.Cluster, Manage: lb.ManageSecurityGroups, NodeGroupID: lb.NodeSecurityGroup,
	}
	return securitygroup.New(options.Client, func() securitygroup.Settings { return settings })
}
