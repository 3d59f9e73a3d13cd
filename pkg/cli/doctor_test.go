package cli

import (
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/cli/doctor"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestDoctorOnAHealthyCluster(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		checks := map[string]bool{}
		for _, finding := range decode[doctor.Report](w.run("doctor -o json").expect(exitClean)).Findings {
			checks[finding.Check] = true
			if finding.Level != doctor.OK {
				w.t.Errorf("got %+v", finding)
			}
		}
		for _, check := range []string{
			"configuration", "controller", "login", "catalog", "subnets", "external network",
			"router", "provider", "quota", "zones", "nodes",
		} {
			if !checks[check] {
				w.t.Errorf("%s was not checked", check)
			}
		}
		w.kube = nil
		w.run("doctor --cloud-config "+w.localFile(w.cloud.CloudConf())).expect(exitClean, "ok login project demo")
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
			if finding.Level != doctor.OK && finding.Fix == "" {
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
			config: "[LoadBalancer]\nenabled=ja", want: "error configuration", fix: "write true or false",
		},
		"wrong password": {config: "[Global]\npassword=wrong", want: "error login", fix: "Check the credential"},
		"wrong region": {
			config: "[Global]\nregion=Two", want: "error catalog Nova is not in the catalog", fix: "[Global] region",
		},
		"subnet by name": {config: "[LoadBalancer]\nsubnet-id=private-v4", want: "error subnets", fix: "such as " +
			fakecloud.PrivateSubnetID},
		"class's subnet": {
			config: "[LoadBalancerClass \"a\"]\nmember-subnet-id=x",
			want:   `error subnets [LoadBalancerClass "a"] member-subnet-id`,
		},
		"network mismatch": {config: "[LoadBalancer]\nnetwork-id=" +
			fakecloud.PublicNetworkID, want: "error subnets", fix: "Remove network-id"},
		"network name": {
			config: "[Networking]\ninternal-network-name=a,b", want: "warning subnets", fix: "one name a line",
		},
		"not external": {config: "[LoadBalancer]\nfloating-network-id=" +
			fakecloud.PrivateNetworkID, want: "error external network", fix: fakecloud.PublicNetworkID + " (public)"},
		"floating subnet": {config: "[LoadBalancer]\nfloating-subnet-id=" +
			fakecloud.PrivateSubnetID, want: "error external network", fix: fakecloud.PublicSubnetID},
		"router": {config: "[Route]\nrouter-id=absent", want: "error router", fix: "openstack router list"},
		"provider": {
			config: "[LoadBalancer]\nlb-provider=f5", want: "error provider", fix: "amphora, octavia, ovn",
		},
		"node group": {
			config: "[LoadBalancer]\nmanage-node-security-group=true\nnode-security-group=x",
			want:   "error security group",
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
			want:    "warning quota Neutron: 1 of 1 floating IPs used", fix: "Octavia: 1 of 1 load balancers used",
		},
		"two external networks": {
			config: "[LoadBalancer]\nfloating-network-id=",
			arrange: func(w *world) {
				w.cloud.AddNetwork(fakecloud.NetworkSpec{
					Name: "other", CIDRs: []string{"203.0.113.0/24"}, External: true,
				})
			},
			want: "warning external network", fix: "(other)",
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
