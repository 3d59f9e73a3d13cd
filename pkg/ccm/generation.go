package ccm

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/moorline/moorline/pkg/ccm/instances"
	"github.com/moorline/moorline/pkg/ccm/routes"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/metadata"
)

// generation is everything that is built from one version of the settings. New credentials
// alone make no new generation, so a rotation costs one login and no cache.
type generation struct {
	config    *config.Config
	servers   *servercache.Cache
	instances *instances.Instances
	// routes is nil when no router is configured.
	routes cloudprovider.Routes
	// superseded is closed when the next generation is in place.
	superseded chan struct{}
}

func (p *provider) newGeneration(cfg *config.Config) *generation {
	g := &generation{config: cfg, superseded: make(chan struct{})}
	g.servers = servercache.New(p.cloud,
		servercache.Options{PortTag: cfg.Networking.PortTag(p.flags.policy.ClusterName)})
	reader := metadata.New(cfg.Metadata, "/dev")
	g.instances = instances.New(instances.Options{
		Client:     p.cloud,
		Servers:    g.servers,
		Networking: cfg.Networking,
		Regional:   regionalProviderIDs(),
		Nodes:      p.nodes.Lister(),
		Recorder:   p.recorder,
		Self: func(ctx context.Context) (instances.Self, error) {
			self, err := reader.Instance(ctx)
			return instances.Self{Name: self.Name, Zone: self.AvailabilityZone}, err
		},
	})
	if cfg.Route.RouterID != "" {
		g.routes = routes.New(routes.Options{
			Client:       p.cloud,
			Servers:      g.servers,
			RouterID:     cfg.Route.RouterID,
			ClusterCIDRs: parseCIDRs(p.manager.ComponentConfig.KubeCloudShared.ClusterCIDR),
			Nodes:        p.nodes.Lister(),
			Recorder:     p.recorder,
			ClusterID:    p.clusterID,
		})
	}
	return g
}

func regionalProviderIDs() bool { return os.Getenv("OS_CCM_REGIONAL") == "true" }

// clusterID uses a list, because cloud-provider-openstack's role may not get a Service.
func (p *provider) clusterID(ctx context.Context) (string, error) {
	list, err := p.client.CoreV1().Services(metav1.NamespaceDefault).List(ctx,
		metav1.ListOptions{FieldSelector: "metadata.name=kubernetes"})
	if err != nil {
		return "", err
	}
	if len(list.Items) == 0 {
		return "", errors.New("the Service default/kubernetes does not exist")
	}
	return string(list.Items[0].UID), nil
}

// parseCIDRs skips what it cannot read: the framework refuses to start routes with that.
func parseCIDRs(list string) []netip.Prefix {
	var prefixes []netip.Prefix
	for text := range strings.SplitSeq(list, ",") {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			prefixes = append(prefixes, prefix.Masked())
		}
	}
	return prefixes
}

// reconfigure changes nothing unless the new credentials work.
func (p *provider) reconfigure(ctx context.Context, cfg *config.Config) error {
	if err := p.cloud.Reconfigure(ctx, cfg.Cloud); err != nil {
		return err
	}
	old := p.current.Load()
	settings := *cfg
	settings.Cloud, settings.Clouds = old.config.Cloud, old.config.Clouds
	if !reflect.DeepEqual(&settings, old.config) {
		p.current.Store(p.newGeneration(cfg))
		close(old.superseded)
	}
	if services := p.services.Load(); services != nil {
		services.RetryFailed()
	}
	return nil
}

// follow calls run for the current generation and for each later one, one at a time, until
// ctx ends. The context that run gets ends with its generation.
func (p *provider) follow(ctx context.Context, run func(context.Context, *generation)) {
	for ctx.Err() == nil {
		g := p.current.Load()
		life, end := context.WithCancel(ctx)
		go func() {
			select {
			case <-g.superseded:
			case <-life.Done():
			}
			end()
		}()
		run(life, g)
		<-life.Done()
	}
}
