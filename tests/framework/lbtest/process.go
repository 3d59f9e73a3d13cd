package lbtest

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// process is one life of the controller. Nothing that it holds in memory outlives it.
type process struct {
	next       http.RoundTripper
	started    time.Time
	life       context.Context //nolint:containedctx // It is what a crash ends.
	kill       context.CancelFunc
	running    sync.WaitGroup
	cloud      *openstack.Client
	settings   *config.Config
	controller *service.Controller
}

// LoadConfig reads the fake cloud's cloud.conf with more lines of [LoadBalancer].
func LoadConfig(cloud *fakecloud.Cloud, settings string) (*config.Config, error) {
	text := cloud.CloudConf() + "\n[LoadBalancer]\n" + settings + "\n"
	loaded, _, err := config.Source{
		Paths: []string{"cloud.conf"}, Clouds: []string{""},
		Open: func(string) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil },
	}.Load()
	return loaded, err
}

// Configure replaces the settings. A running controller reloads them, as in package ccm.
func (c *Cluster) Configure(settings string) {
	c.t.Helper()
	c.settings = settings
	if p := c.process; p != nil {
		loaded, err := LoadConfig(c.Cloud, settings)
		c.Must(err)
		c.Must(p.cloud.Reconfigure(p.life, loaded.Cloud))
		if loaded.Cloud, loaded.Clouds = p.settings.Cloud, p.settings.Clouds; !reflect.DeepEqual(loaded, p.settings) {
			p.settings = loaded
			p.controller.Reconfigure(loaded, servercache.New(p.cloud, servercache.Options{}))
		}
		p.controller.RetryFailed()
	}
}

// Start runs a new controller, after stopping any other.
func (c *Cluster) Start() {
	c.t.Helper()
	c.Stop()
	settings, err := LoadConfig(c.Cloud, c.settings)
	c.Must(err)
	p := &process{next: c.Transport, started: time.Now(), settings: settings}
	p.life, p.kill = context.WithCancel(klog.NewContext(c.t.Context(), logr.Discard()))
	p.cloud, err = openstack.NewClient(settings.Cloud, openstack.Options{Transport: p})
	c.Must(err)
	client := &fake.Clientset{}
	c.store.Serve(p.life, &c.mu, &client.Fake)
	nodes := informers.NewSharedInformerFactory(client, 0).Core().V1().Nodes()
	p.controller, err = service.New(service.Options{
		Policy: c.Policy, Client: client, Nodes: nodes, Recorder: recorder{c: c}, WatchEndpoints: true,
		Cloud: p.cloud, Config: settings, Servers: servercache.New(p.cloud, servercache.Options{}),
	})
	c.Must(err)
	p.running.Go(func() { nodes.Informer().RunWithContext(p.life) })
	p.running.Go(func() { p.controller.Run(p.life) })
	c.process = p
	synctest.Wait()
}

// Stop ends the controller as a crash would.
func (c *Cluster) Stop() {
	if p := c.process; p != nil {
		// Stopped before its caches have synced, client-go sleeps until the fake clock reaches the real one.
		time.Sleep(time.Until(p.started.Add(200 * time.Millisecond)))
		p.kill()
		p.running.Wait()
		c.process = nil
	}
}

// CrashAfterWrite runs edit, kills the controller once that many of its writes have taken effect,
// and starts another. It reports false if the controller settled with fewer writes.
func (c *Cluster) CrashAfterWrite(count int, edit func()) (crashed bool) {
	c.t.Helper()
	p := c.process
	var writes atomic.Int64
	remove := c.Cloud.OnWrite(func(fakecloud.Request) {
		if writes.Add(1) == int64(count) {
			p.kill()
		}
	})
	defer remove()
	edit()
	select {
	case <-p.life.Done():
		c.Start()
		return true
	case <-time.After(SettleTime):
		return false
	}
}

// RoundTrip cuts a dead process off, even from work that it had detached from its contexts.
func (p *process) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := p.life.Err(); err != nil {
		return nil, err
	}
	reply, err := p.next.RoundTrip(request)
	if err = cmp.Or(p.life.Err(), err); err != nil {
		return nil, err
	}
	return reply, nil
}

// WritesLike matches the writes in whose method, path and body the regular expression is found, as
// in `POST lbaas/listeners {"listener":…}`. A new listener can so be refused, and the old one allowed.
func WritesLike(expression string) fakecloud.Match {
	pattern := regexp.MustCompile(expression)
	return fakecloud.Match{Writes: true, When: func(r fakecloud.Request) bool {
		return pattern.MatchString(r.Method + " " + r.Path + " " + r.Body)
	}}
}

// Refuse answers the WritesLike the expression with the status, until the cloud's faults are cleared.
func (c *Cluster) Refuse(status int, expression string) {
	c.Cloud.Inject(fakecloud.Fault{Match: WritesLike(expression), Status: status, Message: Refused})
}

// Refused is the cloud's message for a write that Refuse matches.
const Refused = "The test refuses this."
