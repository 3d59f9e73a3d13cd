package framework

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

// collectionPath matches the collections whose members outlive their parents, and so can leak.
var collectionPath = regexp.MustCompile(`/v\d[\d.]*/(?:[^/]+/)??` +
	`(lbaas/loadbalancers|floatingips|security-groups|security-group-rules|ports|trunks|subnets|networks|routers|` +
	`volumes|snapshots|backups|servers|os-server-groups|secrets)$`)

// resource is something that a request created.
type resource struct {
	service openstack.Service
	path    string
}

func createdBy(requests []cloudproxy.Request) []resource {
	services := map[string]openstack.Service{
		"compute": openstack.Compute, "network": openstack.Network, "load-balancer": openstack.LoadBalancer,
		"volumev3": openstack.Volume, "block-storage": openstack.Volume, "key-manager": openstack.KeyManager,
	}
	var created []resource
	for _, request := range requests {
		if match := collectionPath.FindStringSubmatch(request.Path); match != nil && request.CreatedID != "" {
			created = append(created, resource{services[request.Service], openstack.Path(match[1], request.CreatedID)})
		}
	}
	return created
}

// Leftovers returns the paths, such as "floatingips/ID", of all that programs created through
// Proxy and that still exists. Listeners, pools and the like go with their load balancer.
func (c *Cloud) Leftovers() []string {
	c.t.Helper()
	var paths []string
	for _, r := range createdBy(c.Proxy.Requests()) {
		err := c.API.Do(c.t.Context(), openstack.Request{Service: r.service, Op: "leftover_get", Path: r.path}, nil)
		if !openstack.IsNotFound(err) {
			check(c.t, err)
			paths = append(paths, r.path)
		}
	}
	return paths
}

// AwaitNothingLeft waits until there are no Leftovers.
func (c *Cloud) AwaitNothingLeft() {
	c.t.Helper()
	eventually(c.t, "nothing that the programs created is left", func() error {
		if left := c.Leftovers(); len(left) > 0 {
			return fmt.Errorf("there are still %v", left)
		}
		return nil
	})
}

// sweep deletes what the scenario and its programs created, and nothing else in the project.
// It goes round until all is gone, which takes care of the order.
func (c *Cloud) sweep() {
	ctx, cancel := cleanupContext(c.t)
	defer cancel()
	for c.Proxy.Writing() && ctx.Err() == nil {
		time.Sleep(100 * time.Millisecond)
	}
	remaining := createdBy(append(c.ownProxy.Requests(), c.Proxy.Requests()...))
	slices.Reverse(remaining)
	err := controlplane.Poll(ctx, func() error {
		var failures []error
		var serverLeft bool
		remaining = slices.DeleteFunc(remaining, func(r resource) bool {
			// Nova can fail for good if a port goes while its server is being deleted.
			if serverLeft && path.Dir(r.path) == "ports" {
				return false
			}
			err := c.remove(ctx, r)
			serverLeft = serverLeft || err != nil && path.Dir(r.path) == "servers"
			failures = append(failures, err)
			return err == nil
		})
		return errors.Join(failures...)
	})
	if err != nil {
		c.t.Errorf("cleaning the cloud: %v", err)
	}
}

// remove returns nil once the resource is gone.
func (c *Cloud) remove(ctx context.Context, r resource) error {
	request := openstack.Request{Service: r.service, Op: "leftover_delete", Method: http.MethodDelete, Path: r.path}
	if r.service == openstack.LoadBalancer {
		request.Query = url.Values{"cascade": {"true"}}
	}
	err := c.API.Do(ctx, request, nil)
	if openstack.IsNotFound(err) {
		return nil
	}
	return errors.Join(fmt.Errorf("%s is still there", r.path), err)
}
