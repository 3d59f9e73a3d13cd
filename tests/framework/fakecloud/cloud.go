// Package fakecloud is a stateful OpenStack for tests: Keystone, Nova, Neutron, Octavia, Cinder,
// Barbican and Glance, seeded with the same names as the lab and answering as its services do.
//
// A Cloud is an http.RoundTripper, which suits testing/synctest: it starts no goroutine, and
// asynchronous operations finish when a later request or call finds that their time has come.
// Listen or Start also serve it on loopback, for real binaries.
//
// Methods that arrange a test, such as AddServer, panic when given an ID that does not exist.
package fakecloud

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"reflect"
	"slices"
	"sort"
	"sync"
	"testing"
	"time"
)

// unreachableURL is the address of a Cloud that does not listen. Nothing can listen on port 0, so
// a client that was not given the Cloud as its transport fails without leaving the machine.
const unreachableURL = "http://127.0.0.1:0"

// Cloud is one fake OpenStack region. It is safe for concurrent use.
type Cloud struct {
	mu      sync.Mutex
	options Options
	state   State
	random  *rand.Rand
	now     time.Time
	jobs    []job
	routes  map[Service][]route

	accounts []*account
	tokens   map[string]token
	issued   []string

	faults     []*activeFault
	slowdowns  []*slowdown
	rateLimits []*activeRateLimit
	writeHooks []*func(Request)
	requests   []Request
	served     int

	url       string
	server    *http.Server
	forwarder *forwarder
}

// job is the end of an asynchronous operation.
type job struct {
	due time.Time
	run func()
}

// New returns a seeded cloud that is reachable as an http.RoundTripper or an http.Handler.
func New(options Options) *Cloud {
	c := &Cloud{
		options: options,
		random:  rand.New(rand.NewPCG(options.Seed, 0)), //nolint:gosec // IDs must repeat for a seed.
		now:     time.Now(),
		tokens:  map[string]token{},
		url:     unreachableURL,
		routes: map[Service][]route{
			Identity:      keystoneRoutes(),
			Compute:       novaRoutes(),
			Network:       neutronRoutes(),
			LoadBalancing: octaviaRoutes(),
			BlockStorage:  cinderRoutes(),
			KeyManager:    barbicanRoutes(),
			Images:        glanceRoutes(),
		},
	}
	if options.Forward {
		c.forwarder = must(newForwarder())
	}
	c.seed()
	return c
}

// Start returns a cloud that listens on loopback until the test ends.
func Start(t testing.TB, options Options) *Cloud {
	t.Helper()
	c := New(options)
	if err := c.Listen(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Listen serves the cloud on a free loopback port until Close.
func (c *Cloud) Listen() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("starting the fake cloud: %w", err)
	}
	defer c.lock()()
	server := &http.Server{Handler: c, ReadHeaderTimeout: time.Minute}
	c.url, c.server = "http://"+listener.Addr().String(), server
	go server.Serve(listener) //nolint:errcheck // It ends with ErrServerClosed.
	return nil
}

// Close stops listening and drops every connection.
func (c *Cloud) Close() {
	c.mu.Lock()
	server := c.server
	c.mu.Unlock()
	if server != nil {
		_ = server.Close()
	}
	if f := c.forwarder; f != nil {
		c.mu.Lock()
		f.stop()
		c.mu.Unlock()
		f.running.Wait()
		_ = f.claim.Close()
	}
}

// URL is the origin under which every service lives, each below its Service name.
func (c *Cloud) URL() string {
	defer c.lock()()
	return c.url
}

// AuthURL is Keystone's versioned endpoint.
func (c *Cloud) AuthURL() string { return c.URL() + "/identity/v3" }

// Configure changes the options of a running cloud.
func (c *Cloud) Configure(change func(*Options)) {
	defer c.lock()()
	change(&c.options)
}

// Snapshot returns a deep copy of everything in the cloud, in all projects.
func (c *Cloud) Snapshot() *State {
	defer c.lock()()
	return c.state.clone()
}

// Edit gives direct access to the live state, to read it cheaply or to set what no API can, such
// as a status. It keeps no timestamp or relation in step; Do does. The function must neither call
// the Cloud nor keep what it is given.
func (c *Cloud) Edit(edit func(*State)) {
	defer c.lock()()
	edit(&c.state)
}

// Forget drops the request log and every trace of deleted resources, so that a test of memory
// growth measures the product and not the fake.
func (c *Cloud) Forget() {
	defer c.lock()()
	c.requests = nil
	tables := reflect.ValueOf(&c.state).Elem()
	for i := range tables.NumField() {
		tables.Field(i).Addr().Interface().(interface{ dropDeleted() }).dropDeleted()
	}
}

// Settle finishes every asynchronous operation now, whatever its delay.
func (c *Cloud) Settle() {
	defer c.lock()()
	for len(c.jobs) > 0 {
		c.runNextJob()
	}
}

// lock takes the lock, brings the state up to the present and returns the way to unlock.
func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	now, finished := time.Now(), false
	for len(c.jobs) > 0 && !c.jobs[0].due.After(now) {
		c.now, finished = c.jobs[0].due, true
		c.runNextJob()
	}
	c.now = now
	if finished {
		c.syncForwarder()
	}
	return c.unlock
}

func (c *Cloud) unlock() {
	c.syncForwarder()
	c.mu.Unlock()
}

func (c *Cloud) runNextJob() {
	next := c.jobs[0]
	c.jobs[0] = job{}
	c.jobs = c.jobs[1:]
	next.run()
}

// after schedules the end of an operation. With no delay, it is over by the next request.
func (c *Cloud) after(delay time.Duration, run func()) {
	due := c.now.Add(delay)
	at := sort.Search(len(c.jobs), func(i int) bool { return c.jobs[i].due.After(due) })
	c.jobs = slices.Insert(c.jobs, at, job{due, run})
	if c.forwarder != nil {
		// Forwarding must follow the change even if no request comes.
		time.AfterFunc(delay, func() { c.lock()() })
	}
}

func (c *Cloud) newID() string {
	high, low := c.random.Uint64(), c.random.Uint64()
	return fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x", high>>32, high>>16&0xffff, high&0xfff, low>>52,
		low&0xffffffffffff)
}

func (c *Cloud) newHexID() string {
	return fmt.Sprintf("%016x%016x", c.random.Uint64(), c.random.Uint64())
}

// The services write time in three ways.
const (
	zuluSeconds  = "2006-01-02T15:04:05Z"
	bareSeconds  = "2006-01-02T15:04:05"
	microseconds = "2006-01-02T15:04:05.000000"
)

func (c *Cloud) timestamp(layout string) string { return c.now.UTC().Format(layout) }

func must[T any](value T, err error) T {
	if err != nil {
		panic("fakecloud: " + err.Error())
	}
	return value
}
