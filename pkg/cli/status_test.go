package cli

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/cli/status"
	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

func (w *world) warn(object metav1.Object, message string) {
	w.add(&v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: string(w.uid())},
		InvolvedObject: v1.ObjectReference{UID: object.GetUID()},
		Type:           v1.EventTypeWarning, Reason: "Failed", Message: message, LastTimestamp: metav1.Now(),
	})
}

func TestStatusOfAServiceFitsOneScreen(t *testing.T) {
	inWorld(t, fakecloud.Options{CompleteGraphs: true}, func(w *world) {
		for i := range 40 {
			w.addNode(fmt.Sprintf("worker-%d", i))
		}
		w.configure("[LoadBalancer]\nmanage-security-groups=true\ncreate-monitor=true")
		web := w.addService("web", 80, "proxy-protocol", "v2")
		web.Spec.LoadBalancerSourceRanges = []string{lbtest.ClientRange}
		w.update(web)
		w.converge(web)
		w.warn(web, "long since cured")
		o := w.run("status service web").expect(exitClean,
			"Service default/web ok "+web.Status.LoadBalancer.Ingress[0].IP,
			"(amphora, owner)", balancerID(web), "floating IP", "listener TCP:80 from "+lbtest.ClientRange,
			"pool PROXYV2", "monitor", "and 41 more",
			"security group")
		if lines := strings.Count(o.out, "\n"); lines > 24 || strings.Contains(o.out, "cured") {
			w.t.Errorf("%d lines, or an old Warning", lines)
		}
		tree := decode[status.Report](w.run("status svc/web -o json")).Objects[0]
		if pool := tree.Children[0].Children[1].Children[0]; len(pool.Children) != 43 {
			w.t.Errorf("the JSON has %d of the pool's parts", len(pool.Children))
		}
		w.run("status").expect(exitClean, "Service default/web ok", "Node node-1 ok")
	})
}

func TestWhyAServiceIsPending(t *testing.T) {
	for want, arrange := range map[string]func(*world, *v1.Service){
		"the next step is to create": func(*world, *v1.Service) {},
		`"soon"`: func(_ *world, s *v1.Service) {
			s.Annotations["loadbalancer.openstack.org/timeout-client-data"] = "soon"
		},
		"it is paused": func(_ *world, s *v1.Service) { s.Annotations["moorline.io/paused"] = "true" },
		"left to another controller": func(_ *world, s *v1.Service) {
			s.Spec.LoadBalancerClass = new("example.com/other")
		},
		"enabled=false":             func(w *world, _ *v1.Service) { w.configure("[LoadBalancer]\nenabled=false") },
		"Why: - Quota has been met": func(w *world, s *v1.Service) { w.warn(s, "Quota has been met\x1b[2J") },
		"no controller manager holds the lease": func(w *world, _ *v1.Service) {
			w.check(w.client.CoordinationV1().Leases("kube-system").Delete(w.t.Context(), "cloud-controller-manager",
				metav1.DeleteOptions{}))
		},
		"default/web unknown": func(w *world, _ *v1.Service) {
			w.cloud.Inject(fakecloud.Fault{
				Match: fakecloud.Match{Service: fakecloud.LoadBalancing}, Status: http.StatusServiceUnavailable,
			})
		},
		"kubectl openstack retry service web": func(w *world, s *v1.Service) { w.warn(s, "Refused") },
		"default/web waiting pending": func(w *world, s *v1.Service) {
			w.warn(s, "long since cured")
			w.cloud.Configure(func(o *fakecloud.Options) { o.Delays.LoadBalancerBuild = time.Hour })
			w.converge(s)
		},
		"as OFFLINE": func(w *world, s *v1.Service) {
			w.converge(s)
			w.cloud.Edit(func(state *fakecloud.State) { state.Pools.All()[0].OperatingStatus = "OFFLINE" })
		},
		"is closed to all clients": func(w *world, s *v1.Service) {
			w.converge(s)
			s.Annotations[lbtest.Internal] = "ture"
		},
		"is in ERROR": func(w *world, s *v1.Service) {
			w.converge(s)
			w.cloud.SetLoadBalancerStatus(balancerID(s), "ERROR")
		},
	} {
		t.Run(want, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(w *world) {
				web := w.addService("web", 80)
				arrange(w, web)
				w.update(web)
				if o := w.run("status service web").expect(exitFindings, want); strings.Contains(o.out, "\x1b") {
					w.t.Error("an escape sequence reached the terminal")
				}
			})
		})
	}
}

func TestStatusOfANode(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		first := w.servers[0]
		volume := w.cloud.AddVolume(fakecloud.VolumeSpec{})
		w.cloud.AttachVolume(first.ID, volume.ID)
		w.run("status node node-1").expect(exitClean, "server node-1 ok ACTIVE in az1 "+first.ID,
			"port "+first.Address(), volume.ID)
		w.cluster.EditNode("node-1", func(node *v1.Node) { lbtest.SetReady(node, v1.ConditionUnknown) })
		w.run("status node node-1").expect(exitFindings, "Node node-1 failing NotReady")
		w.cloud.EditServer(first.ID, func(s *fakecloud.Server) { s.Status = "SHUTOFF" })
		w.cloud.DeleteServer(w.servers[1].ID)
		w.run("status nodes").expect(exitFindings, "server node-1 is SHUTOFF", "delete the Node")

		w.cloud.AddServer(fakecloud.ServerSpec{Name: "new"})
		w.add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "new"}, Spec: v1.NodeSpec{
			PodCIDRs: []string{"10.244.3.0/24"}, Taints: []v1.Taint{
				{Key: "node.cloudprovider.kubernetes.io/uninitialized"},
			},
		}})
		w.run("status node new").expect(exitFindings, "has not initialised it", "no route to 10.244.3.0/24")
	})
}

func (w *world) addClaim(name, class, volumeID string) *v1.PersistentVolumeClaim {
	claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: w.uid()}}
	claim.Spec.StorageClassName = &class
	if volumeID != "" {
		claim.Spec.VolumeName = "pv-" + name
		pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}}
		pv.Status.Phase = v1.VolumeBound
		pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: contract.DriverName, VolumeHandle: volumeID}
		w.add(pv)
	}
	w.add(claim)
	return claim
}

func TestStatusOfClaims(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "cinder"}, Provisioner: contract.DriverName})
		w.add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "nfs"}, Provisioner: "nfs"})
		w.add(&storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: "late"}, Provisioner: contract.DriverName,
			VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		})
		volume := w.cloud.AddVolume(fakecloud.VolumeSpec{Size: 5})
		w.cloud.AttachVolume(w.servers[0].ID, volume.ID)
		w.addClaim("data", "cinder", volume.ID)
		w.addAttachment("pv-data", "node-1")
		w.run("status pvc data").expect(exitClean, "volume 5 GiB", "in-use in az1 "+volume.ID, w.servers[0].ID)

		w.add(&storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: "a"},
			Spec: storagev1.VolumeAttachmentSpec{
				NodeName: "node-2", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv-data")},
			},
			Status: storagev1.VolumeAttachmentStatus{
				AttachError: &storagev1.VolumeError{Message: "attached elsewhere"},
			},
		})
		w.addClaim("lost", "cinder", "00000000-0000-4000-8000-00000000dead")
		w.addClaim("typo", "cindre", "")
		w.addClaim("unused", "late", "")
		w.addClaim("other", "nfs", "")
		w.warn(w.addClaim("huge", "cinder", ""), "quota exceeded")
		o := w.run("status pvc").expect(exitFindings, "attaching on Node node-2 fails: attached elsewhere",
			"Cinder has no volume",
			`StorageClass "cindre" does not exist`, "once a pod that uses the claim is scheduled", "quota exceeded")
		if strings.Contains(o.out, "default/other") {
			w.t.Error("another driver's claim is listed")
		}
		w.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Service: fakecloud.BlockStorage}, ProxyPage: true})
		w.run("status pvc lost").expect(exitFindings, "volume unknown not read")
	})
}

func TestStatusGivesTheTimeOfAGroupsNextTry(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		group := &v1alpha1.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: "workers"}}
		group.SetGroupVersionKind(v1alpha1.Resource().GroupVersion().WithKind(v1alpha1.Kind))
		group.Status.Conditions = []metav1.Condition{{Type: v1alpha1.Ready, Message: "A quota is used up"}}
		group.Status.QuotaBackoff = &v1alpha1.QuotaBackoff{Until: metav1.NewTime(time.Now().Add(4 * time.Minute))}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(group)
		w.check(err)
		_, err = w.kube.Dynamic.Resource(v1alpha1.Resource()).Create(w.t.Context(),
			&unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
		w.check(err)
		w.run("status ig workers").expect(exitFindings, "Why: - A quota is used up - the next try is in 4m")
	})
}

func TestAMalformedProviderIDIsNotBlamedOnTheCloud(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "odd"}, Spec: v1.NodeSpec{ProviderID: "openstack:///a_b"}})
		w.run("status node odd").expect(exitFindings, "Node odd failing", "correct the kubelet's --provider-id")
		w.run("doctor").expect(exitFindings, `Node odd: provider ID "openstack:///a_b"`)
	})
}
