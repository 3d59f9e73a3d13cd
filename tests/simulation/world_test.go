package simulation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
	"github.com/moorline/moorline/tests/framework/memdisk"
)

const (
	// recoveryLimit is how long the product gets once the faults stop. It allows for the ten minutes
	// for which a stale attachment is watched, twice.
	recoveryLimit = 30 * time.Minute
	checkInterval = 20 * time.Second
	// quietPeriod is how long a converged cloud must then go without a write: more than a drift check.
	quietPeriod = 80 * time.Second
	// busyLoop is how many requests in one checkInterval mean that only the rate limit holds them back.
	busyLoop = 950
)

// world is a cloud, a cluster, the product's processes and what the test knows about them.
type world struct {
	scenario
	journal *journal
	cloud   *fakecloud.Cloud
	config  *config.Config
	disks   *memdisk.Store
	// inUse holds the IDs of volumes and snapshots that the cluster was given and has not asked to
	// delete. It needs no lock, because the cloud's hooks may not take the world's.
	inUse sync.Map

	ctx     context.Context //nolint:containedctx // It is the lifetime of the run.
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu guards all below. It may be held while calling the cloud, but never while time passes.
	mu         sync.Mutex
	api        *apiServer
	neighbour  neighbour
	services   [podSlot + 1]*serviceRecord
	nodes      [12]*nodeRecord
	groupNodes []*nodeRecord
	scaling    scaling
	claims     [2]*claim
	shared     *sharedVolume
	processes  map[string]*process
	plugin     *plugin
	// previous is the Service that cloud-provider-openstack served, until a step creates it.
	previous    *v1.Service
	certificate string
	// certificates holds that of each good Secret, and uploads that of each upload by its ID.
	certificates, uploads map[string][]byte
	// placement is the annotations by which the group's Services ask for a replacement.
	placement map[string]string
	handover  *handover
	pods      []*podRecord
	podCount  int

	// served holds the load balancers that were ever seen ACTIVE.
	served map[string]bool
	// undeletable holds the volumes and snapshots whose delete the backend once failed.
	undeletable  map[string]bool
	writes       int
	crashAtWrite int
	// calm says that the cloud has settled, and that no step since may keep a Service from following its Nodes.
	calm bool
	// faulty says that requests may have been refused or held back since the cloud last settled.
	faulty bool
	// networkEdited says that somebody else may have changed security groups since then.
	networkEdited bool
	// edgeDeleted says that somebody else has deleted the load balancer of the group since then.
	edgeDeleted bool
	// sequel is what the present step does once the lock is released.
	sequel func()
	// endThrottling removes the rate limits.
	endThrottling []func()
	sequence      int
}

func newWorld(s scenario) *world {
	w := &world{
		scenario: s, journal: &journal{start: time.Now(), repeats: map[string]int{}}, disks: memdisk.NewStore(),
		processes: map[string]*process{}, served: map[string]bool{}, undeletable: map[string]bool{},
		placement: map[string]string{},
	}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	options := fakecloud.Options{
		Latency: 20 * time.Millisecond, CompleteGraphs: w.has(quirkCompleteGraphs), DependentClones: true,
		Disks: w.diskHooks(), Octavia: fakecloud.OctaviaOptions{OVNReportsEarly: w.has(quirkCompleteGraphs)},
		Delays: fakecloud.Delays{
			Server: 2 * time.Second, LoadBalancerBuild: 3 * time.Second, LoadBalancerChange: 150 * time.Millisecond,
			Volume: time.Second, Attach: time.Second, Snapshot: 2 * time.Second,
		},
	}
	if w.provider == "ovn" || s.includes("replace", "replace-served") {
		// Below this version, monitored Services cannot share an OVN load balancer.
		options.MaxVersions = map[fakecloud.Service]string{fakecloud.LoadBalancing: "2.27"}
	}
	if w.has(quirkNoAtomicRoutes) {
		options.WithoutExtensions = []string{"extraroute-atomic"}
	}
	w.cloud = fakecloud.New(options)
	w.api = newAPIServer(w)
	w.certificate = w.cloud.AddCertificateContainer("site")
	w.addNeighbour()
	w.config = w.loadConfig()
	w.addNode(0)
	w.addNode(1)
	if s.includes("adopt") {
		w.addPreviousService()
	}
	// All that has been there for long enough to be in a stale list.
	time.Sleep(time.Minute)
	w.journal.start = time.Now()
	w.cloud.OnWrite(w.afterWrite)
	w.running.Go(func() { w.supervise("manager", w.runManager) })
	w.running.Go(func() { w.supervise("plugin", w.runPlugin) })
	if w.previous != nil {
		// Where another controller has run, the Nodes are initialised already.
		time.Sleep(5 * time.Second)
	}
	return w
}

func (w *world) has(quirk int) bool { return w.quirks&quirk != 0 }

func (w *world) stop() {
	w.cancel()
	w.running.Wait()
	// The framework's controllers leave goroutines that end only after a last sleep.
	time.Sleep(time.Hour)
}

func (w *world) loadConfig() *config.Config {
	text := fmt.Sprintf(
		"lb-provider=%s\ncreate-monitor=%t\nprovider-requires-serial-api-calls=%t\n"+
			"cascade-delete=%t\nmax-shared-lb=4\n",
		w.provider, w.has(quirkMonitors), w.has(quirkSerialCalls), !w.has(quirkNoCascade))
	if w.groups != "none" {
		text += "manage-security-groups=true\n"
	}
	if w.groups == "node" {
		text += "manage-node-security-group=true\nnode-security-group=" + w.neighbour.nodeGroup + "\n"
	}
	loaded, err := lbtest.LoadConfig(w.cloud, text)
	w.check(err)
	return loaded
}

// check is for what can go wrong only by a mistake in the test.
func (w *world) check(err error) {
	if err != nil {
		panic(fmt.Sprintf("%v, in\n%s", err, w.scenario))
	}
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// next gives a number that has not been given before.
func (w *world) next() int {
	w.sequence++
	return w.sequence
}

func (w *world) newUID() string { return fmt.Sprintf("%08d-0000-4000-8000-000000000000", w.next()) }

func (w *world) take(s step) {
	if w.journal.failed() {
		return
	}
	synctest.Wait()
	w.locked(func() {
		w.observe("")
		w.calm = w.calm && keepsCalm(s.action)
		actions()[s.action].run(w, s.target, s.variant)
		w.excuseLostEdge()
		w.observe("")
	})
	if sequel := w.sequel; sequel != nil {
		w.sequel = nil
		sequel()
	}
	time.Sleep(s.pause)
}

// afterWrite runs between a write by the product and its reply.
func (w *world) afterWrite(request fakecloud.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes++
	w.journal.note("  %s", request)
	w.checkWriteIsOurs(request)
	w.checkServerMayGo(request)
	w.observe(request.Method + " " + request.Path)
	if w.writes == w.crashAtWrite {
		name, _, _ := strings.Cut(request.UserAgent, " ")
		w.crash(name)
	}
}

// settle stops the faults, and waits until the cloud matches the cluster and stays so.
func (w *world) settle() {
	if w.journal.failed() {
		return
	}
	w.journal.note("the faults stop")
	w.locked(w.heal)
	w.locked(w.correctServices)
	w.locked(w.resolveClashes)
	w.locked(w.mendSecrets)
	var matchedAt time.Time
	var differences []string
	for deadline, writes := time.Now().Add(recoveryLimit), -1; !w.journal.failed(); {
		w.cloud.ResetRequests()
		time.Sleep(checkInterval)
		synctest.Wait()
		w.locked(func() {
			w.observe("")
			w.runGroupKubelets()
			w.syncPods()
			w.administer()
			if differences = w.differences(); len(differences) > 0 || writes != w.writes {
				matchedAt, writes = time.Now(), w.writes
			}
		})
		if time.Since(matchedAt) >= quietPeriod {
			w.locked(func() {
				w.cloud.Edit(w.checkNeighbourIsIntact)
				w.cloud.Edit(w.spareGroup)
				w.endAllowances()
				w.calm, w.faulty, w.networkEdited, w.edgeDeleted = true, false, false, false
			})
			return
		}
		if requests := w.cloud.Requests(); len(requests) > busyLoop {
			w.journal.violate(converges, "a busy loop, ending in %v: %s",
				requests[len(requests)-8:], strings.Join(differences, "; "))
		} else if time.Now().After(deadline) {
			w.locked(func() { w.cloud.Edit(w.checkShutOut) })
			w.journal.violate(converges, "%s", cmp.Or(strings.Join(differences, "; "), "the writes never stop"))
		}
	}
}

func (w *world) differences() (found []string) {
	for _, loss := range w.disks.Losses() {
		w.journal.violate(nothingLost, "%s", loss)
	}
	w.cloud.Edit(func(state *fakecloud.State) {
		found = slices.Concat(w.serviceDifferences(state), w.nodeDifferences(state), w.claimDifferences(state),
			w.sharingDifferences(state), w.groupDifferences(state), w.orphans(state))
	})
	return found
}

// removeEverything is the end of every run: what the cluster asked for must go without a trace.
func (w *world) removeEverything() {
	w.journal.note("everything is deleted")
	w.locked(func() {
		w.calm = false
		if w.previous != nil {
			w.editService(adoptedSlot, 0)
		}
		for slot := range w.services {
			w.deleteService(slot, 0)
		}
		for _, claim := range w.claims {
			claim.remove()
		}
		w.shared.remove()
		w.deleteGroup()
	})
}
