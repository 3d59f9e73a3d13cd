package cli

import (
	"net/http"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/pkg/cli/doctor"
	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestDoctorOnAHealthyCluster(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		checks := map[string]bool{}
		for _, finding := range decode[doctor.Report](w.run("doctor -o json").expect(exitClean)).Findings {
			checks[finding.Check] = true
			if finding.Level != doctor.OK && finding.Level != doctor.Skipped {
				w.t.Errorf("got %+v", finding)
			}
		}
		for _, check := range []string{
			"configuration", "controller", "login", "catalog", "load balancers",
			"router", "provider", "quota", "zones", "nodes",
		} {
			if !checks[check] {
				w.t.Errorf("%s was not checked", check)
			}
		}
		w.kube = nil
		w.run("doctor --cloud-config "+w.localFile(w.cloud.CloudConf())).expect(exitClean, "ok login project demo",
			"skipped cluster workloads, leases, Nodes and StorageClasses")
	})
}

type doctorCase struct {
	options fakecloud.Options
	config  string
	arrange func(w *world)
	// want starts with the level and the check.
	want, fix string
}

func (a doctorCase) diagnose(t *testing.T) {
	inWorld(t, a.options, func(w *world) {
		w.configure(a.config)
		if a.arrange != nil {
			a.arrange(w)
		}
		code := exitClean
		if a.want[:5] == "error" {
			code = exitFindings
		}
		w.run("doctor").expect(code, a.want, a.fix)
		for _, finding := range decode[doctor.Report](w.run("doctor -o json")).Findings {
			if finding.Level != doctor.OK && finding.Level != doctor.Skipped && finding.Fix == "" {
				w.t.Errorf("no fix for %+v", finding)
			}
		}
	})
}

func TestDoctorFindsMistakesInTheConfiguration(t *testing.T) {
	for name, a := range map[string]doctorCase{
		"mistyped key": {
			config: "[LoadBalancer]\nsubnet-di=x", want: "warning configuration", fix: "did you mean subnet-id?",
		},
		"retired key": {
			config: "[LoadBalancer]\nuse-octavia=true", want: "warning configuration", fix: "is retired",
		},
		"bad value": {
			config: "[LoadBalancer]\nenabled=ja", want: "error configuration", fix: "is not true or false",
		},
		"wrong password": {config: "[Global]\npassword=wrong", want: "error login", fix: "Check the user, password"},
		"wrong region": {
			config: "[Global]\nregion=Two", want: "error catalog Nova is not in the catalog", fix: "[Global] region",
		},
		"subnet by name": {
			config: "[LoadBalancer]\nsubnet-id=private-v4", fix: "It takes an ID, not a name",
			want: "error load balancers a new Service would get no load balancer: subnet-id",
		},
		"class's subnet": {
			config: "[LoadBalancerClass \"a\"]\nmember-subnet-id=x", fix: "member-subnet-id",
			want: `error load balancers a new Service of the class "a"`,
		},
		"network mismatch": {
			config: "[LoadBalancer]\nnetwork-id=" + fakecloud.PublicNetworkID, want: "error load balancers",
			fix: "network-id",
		},
		"flavor": {config: "[LoadBalancer]\nflavor-id=x", want: "error load balancers", fix: "this cloud offers"},
		"network name": {
			config: "[Networking]\ninternal-network-name=a,b", want: "warning subnets", fix: "one name a line",
		},
		"not external": {
			config: "[LoadBalancer]\nfloating-network-id=" + fakecloud.PrivateNetworkID,
			want:   "error load balancers", fix: "floating-network-id",
		},
		"floating subnet": {
			config: "[LoadBalancer]\nfloating-subnet-id=" + fakecloud.PrivateSubnetID,
			want:   "error load balancers", fix: "floating-subnet-id",
		},
		"router": {config: "[Route]\nrouter-id=absent", want: "error router", fix: "openstack router list"},
		"provider": {
			config: "[LoadBalancer]\nlb-provider=f5", want: "error provider", fix: "amphora, octavia, ovn",
		},
		"node group": {
			config: "[LoadBalancer]\nmanage-node-security-group=true\nnode-security-group=x",
			want:   "error load balancers", fix: "node-security-group",
		},
	} {
		t.Run(name, a.diagnose)
	}
}

func TestDoctorFindsTroubleInTheCloudAndTheCluster(t *testing.T) {
	oneVolumeZone := fakecloud.Options{VolumeZones: []string{"nova"}}
	noOctavia := fakecloud.Options{Without: []fakecloud.Service{fakecloud.LoadBalancing}}
	for name, a := range map[string]doctorCase{
		"no Octavia":  {options: noOctavia, want: "error catalog Octavia is not in the catalog"},
		"none wanted": {options: noOctavia, config: "[LoadBalancer]\nenabled=false", want: "ok catalog Neutron"},
		"old Cinder": {options: fakecloud.Options{
			MaxVersions: map[fakecloud.Service]string{fakecloud.BlockStorage: "3.27"},
		}, want: "warning catalog Cinder 3.27 is older"},
		"zones differ": {options: oneVolumeZone, want: "error zones no volume zone serves the compute zones " +
			"az1; Cinder has nova", fix: "zone-map"},
		"zones are mapped": {options: oneVolumeZone, config: "[BlockStorage]\nzone-map=az1:nova", want: "ok zones"},
		"quota used up": {
			options: fakecloud.Options{
				Quotas: map[fakecloud.Quota]int{fakecloud.FloatingIPs: 1, fakecloud.LoadBalancers: 1},
			},
			arrange: func(w *world) { w.serve("web", 80) },
			want:    "error load balancers", fix: "warning quota Octavia: 1 of 1 load balancers used",
		},
		"two external networks": {
			config: "[LoadBalancer]\nfloating-network-id=",
			arrange: func(w *world) {
				w.cloud.AddNetwork(fakecloud.NetworkSpec{
					Name: "other", CIDRs: []string{"203.0.113.0/24"}, External: true,
				})
			},
			want: "ok load balancers a new Service would go on private-v4, with a floating IP from public",
		},
		"no way out": {
			arrange: func(w *world) {
				network := w.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "island", Isolated: true})
				w.configure("[LoadBalancer]\nsubnet-id=" + w.cloud.AddSubnet(network.ID, "island", "10.9.0.0/24").ID)
			},
			want: "warning router no router that the project sees joins island",
		},
		"server gone": {arrange: func(w *world) {
			w.cloud.DeleteServer(w.servers[0].ID)
		}, want: "error nodes Node node-1", fix: "delete the Node"},
		"name unknown": {
			arrange: func(w *world) { w.add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "stranger"}}) },
			want:    "error nodes Node stranger", fix: "--provider-id",
		},
		"Neutron down": {
			arrange: func(w *world) {
				w.cloud.Inject(fakecloud.Fault{
					Match: fakecloud.Match{Service: fakecloud.Network}, Status: http.StatusServiceUnavailable,
				})
			},
			want: "error subnets cannot check networks", fix: "ok zones",
		},
	} {
		t.Run(name, a.diagnose)
	}
}

func (w *world) addClass(name string, parameters ...string) {
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: contract.DriverName, Parameters: map[string]string{},
	}
	for pair := range slices.Chunk(parameters, 2) {
		class.Parameters[pair[0]] = pair[1]
	}
	w.add(class)
}

func (w *world) installDriver(ready int32) {
	w.install("driver", map[string]string{"my.conf": w.cloud.CloudConf()},
		"/bin/cinder-csi-plugin", "--cloud-config=/conf/my.conf", "--cluster=shop")
	w.editDeployment("driver", func(d *appsv1.Deployment) {
		d.Status.ObservedGeneration, d.Status.ReadyReplicas = 1, ready
	})
}

func TestDoctorGivesNoFalseAllClear(t *testing.T) {
	class := func(parameters ...string) func(*world) { return func(w *world) { w.addClass("ssd", parameters...) } }
	quota := func(kind fakecloud.Quota, limit int) fakecloud.Options {
		return fakecloud.Options{Quotas: map[fakecloud.Quota]int{kind: limit}}
	}
	for name, c := range map[string]doctorCase{
		"no leader": {want: "error controller no controller manager holds the lease", arrange: func(w *world) {
			w.check(w.client.CoordinationV1().Leases("kube-system").Delete(w.t.Context(), "cloud-controller-manager",
				metav1.DeleteOptions{}))
		}},
		"uninitialised Node": {want: "error nodes 1 of 2 Nodes are not initialised", arrange: func(w *world) {
			w.cluster.EditNode("node-1", func(node *v1.Node) {
				node.Spec.Taints = []v1.Taint{{Key: cloudapi.TaintExternalCloudProvider}}
			})
		}},
		"driver down": {want: "error workloads Deployment driver has none", arrange: func(w *world) {
			w.installDriver(0)
		}},
		"sidecar down": {want: "error controller no CSI sidecar holds", arrange: func(w *world) {
			w.installDriver(1)
			w.add(&coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cinder-csi-openstack-org"},
			})
		}},
		"good class":    {arrange: class("type", "fast"), want: "ok classes StorageClass ssd"},
		"unknown type":  {arrange: class("type", "fsat"), want: "error classes StorageClass ssd", fix: `"fsat"`},
		"unknown zone":  {arrange: class("availability", "mars"), want: "error classes", fix: "mars"},
		"bad parameter": {arrange: class("cluster-filesystem", "ja"), want: "error classes", fix: `"ja"`},
		"type's quota": {
			options: quota(fakecloud.Volumes.OfType("fast"), 0), arrange: class("type", "fast"),
			want: "error classes", fix: `type "fast", is used up`,
		},
		"quota ahead of Services": {
			options: quota(fakecloud.LoadBalancers, 1), want: "error quota", fix: "pending objects need 2 more",
			arrange: func(w *world) { w.addService("a", 80); w.addToGroup("b", 81); w.addToGroup("c", 82) },
		},
		"TLS Secrets without Barbican": {
			options: fakecloud.Options{Without: []fakecloud.Service{fakecloud.KeyManager}},
			want:    "error catalog Barbican is not in the catalog",
			arrange: func(w *world) { w.addManager("--tls-secrets") },
		},
		"quota ahead of claims": {
			options: quota(fakecloud.Gigabytes, 3), want: "error quota", fix: "0 of 3 GiB of volumes used",
			arrange: func(w *world) {
				w.addClass("ssd")
				w.editClaim(w.addClaim("large", "ssd", ""), func(claim *v1.PersistentVolumeClaim) {
					claim.Spec.Resources.Requests = gibibytes(5)
				})
			},
		},
		"credential about to expire": {want: "warning login the credential expires on", arrange: func(w *world) {
			id := w.cloud.AddExpiringCredential("short", "secret", time.Now().Add(72*time.Hour))
			w.configure("[Global]\npassword=\napplication-credential-id=" + id +
				"\napplication-credential-secret=secret")
		}},
		"hidden versions": {
			options: fakecloud.Options{VersionedRootsOnly: true}, want: "warning catalog Octavia's version",
		},
	} {
		t.Run(name, c.diagnose)
	}
}
