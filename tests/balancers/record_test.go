package balancers

import (
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

//nolint:gochecknoglobals // It is a flag.
var recordInto = flag.String("record", "", "the folder into which TestRecord writes; see testdata/README.md")

// recording is a cluster and its cloud as a release left them.
type recording struct {
	ClusterID types.UID `json:"clusterID"`
	// Settings are lines of [LoadBalancer].
	Settings string `json:"settings"`
	// Certificate is the reference of the one Barbican container.
	Certificate string       `json:"certificate"`
	Nodes       []v1.Node    `json:"nodes"`
	Services    []v1.Service `json:"services"`
	// Cloud is the replies of the APIs, in the form that fakecloud.Import reads.
	Cloud map[string]json.RawMessage `json:"cloud"`
}

// recorder has a real controller manager build Services on the fake cloud.
type recorder struct {
	*framework.Framework
	t *testing.T
	recording
	addresses []string
}

// TestRecord writes what the controller manager in MOORLINE_BIN stores.
func TestRecord(t *testing.T) {
	if *recordInto == "" {
		t.Skip("needs -record")
	}
	cluster := framework.NewCluster(t, framework.Manifests)
	for name, settings := range map[string]string{
		"plain":          "",
		"service-groups": "manage-security-groups=true\ncreate-monitor=true",
		"node-group":     "manage-node-security-group=true\nnode-security-group=" + fakecloud.DefaultGroupID,
		"ovn":            "lb-provider=ovn\nmanage-security-groups=true",
	} {
		t.Run(name, func(t *testing.T) {
			// With a seed of its own, the recording shares no ID with a cloud that imports it.
			cloud := framework.NewFakeCloud(t, fakecloud.Options{Seed: 374897})
			r := &recorder{Framework: framework.New(t, cluster, cloud), t: t}
			r.Settings, r.Certificate = settings, r.Fake.AddCertificateContainer("site")
			r.AddNodes(2)
			r.StartManager(framework.Launch{
				Config: "[LoadBalancer]\nsubnet-id=" + fakecloud.PrivateSubnetID + "\n" + settings,
				Args:   []string{"--cluster-name=kubernetes"},
			})
			for _, node := range r.AwaitNodes() {
				r.addresses = append(r.addresses, node.Status.Addresses[0].Address)
			}
			r.buildCommonServices()
			if name == "plain" {
				r.buildRarerServices()
			}
			r.write(filepath.Join(*recordInto, name+".json"))
		})
	}
}

func (r *recorder) buildCommonServices() {
	web := r.serve(r.service("web", 80), func(s *v1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "dns", Port: 53, Protocol: v1.ProtocolUDP})
	})
	r.serve(r.service("guest", 8080, lbtest.ID, web.Annotations[lbtest.ID]), nil)
	r.serve(r.service("restricted", 443), func(s *v1.Service) {
		s.Spec.LoadBalancerSourceRanges = []string{lbtest.ClientRange}
	})
}

func (r *recorder) buildRarerServices() {
	r.serve(r.service("internal", 5432, lbtest.Internal, "true"), nil)
	r.serve(r.service("tls", 443, lbtest.Prefix+"default-tls-container-ref", r.Certificate), nil)
	kept := r.serve(r.service("kept", 80, lbtest.Prefix+"keep-floatingip", "true"), nil)
	r.serve(r.service("other-namespace", 81, lbtest.ID, kept.Annotations[lbtest.ID]), func(s *v1.Service) {
		s.Namespace = metav1.NamespacePublic
	})
	r.serve(r.service("on-handmade", 80, lbtest.ID, addHandmade(r.t, r.Fake).ID), nil)
	r.serve(r.service("local", 80, lbtest.Prefix+"proxy-protocol", "v2"), func(s *v1.Service) {
		s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
	})

	owner := r.serve(r.service("departed", 80), nil)
	r.serve(r.service("last-guest", 81, lbtest.ID, owner.Annotations[lbtest.ID]), nil)
	services := r.Client.CoreV1().Services(r.Namespace)
	must(r.t, services.Delete(r.t.Context(), owner.Name, metav1.DeleteOptions{}))

	// The previous controller ignored these two settings, so they are held.
	r.serve(r.service("adopted", 80, lbtest.Prefix+"proxy-protocol", "True"), func(s *v1.Service) {
		s.Spec.LoadBalancerIP, s.Spec.Ports[0].NodePort = r.Fake.AddFloatingIP("reserved", "").Address, 30001
		_, err := lbtest.BuildAsPrevious(r.Fake, "amphora", s, r.addresses...)
		must(r.t, err)
	})
}

func (r *recorder) service(name string, port int32, annotations ...string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: name, Annotations: map[string]string{}},
		Spec: v1.ServiceSpec{
			Type:  v1.ServiceTypeLoadBalancer,
			Ports: []v1.ServicePort{{Name: "main", Port: port, Protocol: v1.ProtocolTCP}},
		},
	}
	for pair := range slices.Chunk(annotations, 2) {
		service.Annotations[pair[0]] = pair[1]
	}
	return service
}

func (r *recorder) serve(service *v1.Service, edit func(*v1.Service)) *v1.Service {
	if edit != nil {
		edit(service)
	}
	services := r.Client.CoreV1().Services(service.Namespace)
	_, err := services.Create(r.t.Context(), service, metav1.CreateOptions{})
	must(r.t, err)
	r.Eventually(service.Name+" has an address", func() error {
		service, err = services.Get(r.t.Context(), service.Name, metav1.GetOptions{})
		if err == nil && (len(service.Status.LoadBalancer.Ingress) == 0 || service.Annotations[lbtest.ID] == "") {
			return errors.New("it is pending")
		}
		return err
	})
	return service
}

func (r *recorder) write(path string) {
	for writes := -1; writes != len(r.Fake.Writes()); time.Sleep(15 * time.Second) {
		writes = len(r.Fake.Writes())
	}
	services, err := r.Client.CoreV1().Services("").List(r.t.Context(), metav1.ListOptions{})
	must(r.t, err)
	for _, service := range services.Items {
		if service.ManagedFields = nil; service.Name == "kubernetes" {
			r.ClusterID = service.UID
		} else {
			r.Services = append(r.Services, service)
		}
	}
	for _, node := range r.AwaitNodes() {
		node.ManagedFields = nil
		r.Nodes = append(r.Nodes, node)
	}
	for service, paths := range map[fakecloud.Service][]string{
		fakecloud.Compute:       {"servers/detail"},
		fakecloud.Network:       {"ports", "security-groups", "floatingips"},
		fakecloud.LoadBalancing: {"lbaas/loadbalancers", "lbaas/listeners", "lbaas/pools", "lbaas/healthmonitors"},
	} {
		for _, path := range paths {
			must(r.t, r.Fake.Do(service, http.MethodGet, path, nil, &r.recording.Cloud))
		}
	}
	members := map[string][]*fakecloud.Member{}
	for _, pool := range r.Fake.Snapshot().Pools.All() {
		members[pool.ID] = pool.Members
	}
	r.recording.Cloud["members"], err = json.Marshal(members)
	must(r.t, err)
	text, err := json.Marshal(r.recording)
	must(r.t, err)
	// One resource to a line keeps the file readable and short.
	text = regexp.MustCompile(`([\[,])(\{"(?:id|metadata)":"?[^}]*?,)`).ReplaceAll(text, []byte("$1\n$2"))
	must(r.t, os.WriteFile(path, append(text, '\n'), 0o600))
}
