package framework

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const ownRateLimit = 10000

// Cloud is one project of a fake or real cloud.
type Cloud struct {
	// Fake is nil on a real cloud.
	Fake *fakecloud.Cloud
	// Proxy sees the requests of the programs, and no others.
	Proxy *cloudproxy.Proxy
	// Login leads through Proxy.
	Login config.Cloud

	// API, Nova and Neutron are the scenario's own clients, which no outage of Proxy affects.
	API     *openstack.Client
	Nova    *nova.Client
	Neutron *neutron.Client

	Seed Seed

	t        T
	ownProxy *cloudproxy.Proxy
}

// Seed is what must exist in the project beforehand. Each name is the lab's, unless the
// variable beside it gives another.
type Seed struct {
	Network         neutron.Network // MOORLINE_E2E_NETWORK
	ExternalNetwork neutron.Network // MOORLINE_E2E_EXTERNAL_NETWORK
	// SubnetV4 and SubnetV6 are on Network. The second may be missing.
	SubnetV4, SubnetV6 neutron.Subnet
	RouterID           string   // MOORLINE_E2E_ROUTER
	Flavor, Image      Named    // MOORLINE_E2E_FLAVOR, MOORLINE_E2E_IMAGE
	Zones              []string // MOORLINE_E2E_ZONES, with commas
}

// Named is a resource of which only the name and the ID matter.
type Named struct{ ID, Name string }

// RealCloudAsked reports whether MOORLINE_E2E_CLOUD asks for the cloud in OS_CLOUD.
func RealCloudAsked() bool { return os.Getenv("MOORLINE_E2E_CLOUD") == "real" }

// NewRealCloud uses the clouds.yaml entry in OS_CLOUD.
func NewRealCloud(t T) *Cloud {
	t.Helper()
	path := filepath.Join(tempDir(t), "cloud.conf")
	check(t, os.WriteFile(path, []byte("[Global]\nuse-clouds = true\n"), 0o600))
	loaded, _, err := config.Source{Paths: []string{path}, Clouds: []string{""}}.Load()
	check(t, err)
	c := connect(t, loaded.Cloud, transportTo(t, loaded.Cloud))
	t.Cleanup(c.sweep)
	return c
}

func connect(t T, login config.Cloud, transport http.RoundTripper) *Cloud {
	t.Helper()
	c := &Cloud{t: t}
	c.Proxy, c.Login = behindProxy(t, login, transport)
	var own config.Cloud
	c.ownProxy, own = behindProxy(t, login, transport)
	// Only the programs are held to a rate, so that a scenario can set up a large project quickly.
	own.RateLimit, own.RateBurst = ownRateLimit, ownRateLimit
	var err error
	c.API, err = openstack.NewClient(own, openstack.Options{UserAgent: "moorline-tests"})
	check(t, err)
	c.Nova, c.Neutron = nova.New(c.API), neutron.New(c.API)
	c.findSeed()
	return c
}

func transportTo(t T, login config.Cloud) http.RoundTripper {
	t.Helper()
	settings := &tls.Config{InsecureSkipVerify: login.TLSInsecure} // As clouds.yaml says.
	if login.CACertificates != "" {
		settings.RootCAs = x509.NewCertPool()
		settings.RootCAs.AppendCertsFromPEM([]byte(login.CACertificates))
	}
	if login.ClientCertificate != "" {
		pair, err := tls.X509KeyPair([]byte(login.ClientCertificate), []byte(login.ClientKey))
		check(t, err)
		settings.Certificates = []tls.Certificate{pair}
	}
	// Python servers close idle connections at once, and a write on one would fail.
	return &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: settings, DisableKeepAlives: true}
}

func behindProxy(t T, login config.Cloud, transport http.RoundTripper) (*cloudproxy.Proxy, config.Cloud) {
	t.Helper()
	proxy, err := cloudproxy.Start(login.AuthURL, transport)
	check(t, err)
	t.Cleanup(proxy.Close)
	login.AuthURL = proxy.AuthURL
	return proxy, login
}

func (c *Cloud) findSeed() {
	c.t.Helper()
	ctx := c.t.Context()
	setting := func(name, lab string) string { return cmp.Or(os.Getenv("MOORLINE_E2E_"+name), lab) }
	networks, err := c.Neutron.ListNetworks(ctx, neutron.NetworkFilter{})
	check(c.t, err)
	networkName := func(n neutron.Network) string { return n.Name }
	c.Seed.Network = pick(c.t, networks, networkName, setting("NETWORK", "private"))
	c.Seed.ExternalNetwork = pick(c.t, networks, networkName, setting("EXTERNAL_NETWORK", "public"))
	subnets, err := c.Neutron.ListSubnets(ctx, neutron.SubnetFilter{NetworkID: c.Seed.Network.ID})
	check(c.t, err)
	for _, subnet := range subnets {
		if subnet.CIDR.Addr().Is4() {
			c.Seed.SubnetV4 = subnet
		} else {
			c.Seed.SubnetV6 = subnet
		}
	}
	c.Seed.RouterID = c.findNamed(openstack.Network, "routers", "routers", setting("ROUTER", "router")).ID
	c.Seed.Flavor = c.findNamed(openstack.Compute, "flavors/detail", "flavors", setting("FLAVOR", "m1.small"))
	c.Seed.Image = c.findNamed(openstack.Image, "images", "images", setting("IMAGE", "dummy"))
	c.Seed.Zones = strings.Split(setting("ZONES", "az1,az2"), ",")
}

func (c *Cloud) findNamed(service openstack.Service, path, key, name string) Named {
	c.t.Helper()
	all, err := openstack.List[Named](c.t.Context(), c.API,
		openstack.Request{Service: service, Op: "seed_list", Path: path}, key)
	check(c.t, err)
	return pick(c.t, all, func(n Named) string { return n.Name }, name)
}

func pick[Item any](t T, all []Item, nameOf func(Item) string, name string) Item {
	t.Helper()
	at := slices.IndexFunc(all, func(item Item) bool { return nameOf(item) == name })
	if at < 0 {
		t.Fatalf("the project has nothing called %q: see framework.Seed for the variables that name another", name)
	}
	return all[at]
}

// CreateServers builds servers with unique names on Seed.Network, in each zone in turn, and
// returns them once they are ACTIVE.
func (c *Cloud) CreateServers(count int) []nova.Server {
	c.t.Helper()
	prefix := uniqueName()
	var wanted []nova.NewServer
	for i := range count {
		wanted = append(wanted,
			nova.NewServer{Name: fmt.Sprintf("%s-node-%d", prefix, i+1), Zone: c.Seed.Zones[i%len(c.Seed.Zones)]})
	}
	return c.BuildServers(wanted...)
}

// BuildServers is CreateServers for servers of a given form. Each that lacks a flavor, an image
// or a port gets the usual one.
func (c *Cloud) BuildServers(wanted ...nova.NewServer) []nova.Server {
	c.t.Helper()
	ctx := c.t.Context()
	servers := make([]nova.Server, len(wanted))
	for i, server := range wanted {
		server.FlavorID, server.ImageID = cmp.Or(server.FlavorID, c.Seed.Flavor.ID),
			cmp.Or(server.ImageID, c.Seed.Image.ID)
		if server.PortIDs == nil {
			port, err := c.Neutron.CreatePort(ctx, neutron.NewPort{Name: server.Name, NetworkID: c.Seed.Network.ID})
			check(c.t, err)
			server.PortIDs = []string{port.ID}
		}
		var err error
		servers[i].ID, err = c.Nova.CreateServer(ctx, server)
		check(c.t, err)
	}
	for i := range servers {
		eventually(c.t, wanted[i].Name+" is built", func() error {
			server, err := c.Nova.GetServer(ctx, servers[i].ID)
			if err != nil {
				return err
			}
			if servers[i] = server; server.Status == nova.StatusError {
				c.t.Fatalf("%s is in ERROR: %s", server.Name, server.Fault.Message)
			} else if server.Status != nova.StatusActive {
				return fmt.Errorf("it is in %s", server.Status)
			}
			return nil
		})
	}
	return servers
}
