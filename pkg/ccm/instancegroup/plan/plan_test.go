package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
)

func newGroup(replicas int32) *v1alpha1.InstanceGroup {
	return &v1alpha1.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: "workers", UID: "uid"}, Spec: v1alpha1.Spec{
		Replicas: replicas,
		Template: v1alpha1.Template{
			Flavor: "m1.small", Image: "dummy", Networks: []string{"private"},
			ServerGroupPolicy: v1alpha1.NoServerGroup,
		},
	}}
}

// running returns a group whose servers, s0 and so on, all run.
func running(replicas int32) (*v1alpha1.InstanceGroup, plan.Observed) {
	group, observed := newGroup(replicas), plan.Observed{}
	marks := plan.MarksOf(group, ownership.Cluster{})
	group.Status = plan.Make(group, ownership.Cluster{}, observed).Status
	for i, member := range group.Status.Members {
		id := fmt.Sprint("s", i)
		observed.Servers = append(observed.Servers,
			nova.Server{ID: id, Status: nova.StatusActive, Metadata: marks.Metadata(member)})
		observed.Ports = append(observed.Ports, neutron.Port{
			Standard: neutron.Standard{ID: fmt.Sprint("p", i), Tags: marks.Tags(member.Name)},
			Name:     plan.PortName(member.Name, 0), DeviceID: id, FixedIPs: []neutron.FixedIP{{Address: "10.0.0.1"}},
		})
	}
	group.Status = plan.Make(group, ownership.Cluster{}, observed).Status
	return group, observed
}

func wantSteps(t *testing.T, group *v1alpha1.InstanceGroup, observed plan.Observed, want ...string) {
	t.Helper()
	var got []string
	for _, step := range plan.Make(group, ownership.Cluster{}, observed).Steps {
		got = append(got, string(step.Action)+" "+step.ID)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the steps %q, want %q", got, want)
	}
}

func TestOfDuplicatesTheRecordedOnesStay(t *testing.T) {
	group, observed := running(1)
	wantSteps(t, group, observed)
	duplicate, port := observed.Servers[0], observed.Ports[0]
	duplicate.ID, port.ID, port.DeviceID = "duplicate", "spare", ""
	observed.Servers, observed.Ports = slices.Insert(observed.Servers, 0, duplicate),
		slices.Insert(observed.Ports, 0, port)
	wantSteps(t, group, observed, "delete server duplicate", "delete port spare")
}

func TestARemovedServerInAStaleListDisplacesNoOther(t *testing.T) {
	group, observed := running(2)
	group.Spec.Replicas, group.Status.Members = 1, group.Status.Members[1:]
	wantSteps(t, group, observed, "delete server s0")
}

func TestADrainIsNotCalledOff(t *testing.T) {
	group, observed := running(1)
	group.Status.Members[0].Phase = v1alpha1.Removing
	observed.Nodes = []plan.Node{{Name: group.Status.Members[0].Name}}
	wantSteps(t, group, observed, "cordon and drain Node ", "wait for the load balancers to drop Node ",
		"delete server s0", "create port ", "create server ")
}

// Names and hashes are stored in the cloud: a change would orphan or outdate every server.
func TestStoredFormsNeverChange(t *testing.T) {
	group, cluster := newGroup(1), ownership.Cluster{Name: "prod", ID: "id"}
	group.Spec.ServerGroupPolicy = ""
	member, marks := plan.Make(group, cluster, plan.Observed{}).Status.Members[0], plan.MarksOf(group, cluster)
	got := strings.Join(append(marks.Tags(member.Name), member.Template, plan.ServerGroupName(group, cluster),
		marks.PortDescription()), "\n")
	const want = `moorline.io:cluster=id
moorline.io:instance-group=uid
moorline.io:server=workers-17b78-1
prod
dd5aba3b1f32
workers-a56145270ce6
Port of instance group workers [moorline.io/instance-group=uid cluster=id]`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func FuzzServerGroupName(f *testing.F) {
	f.Add("spread")
	f.Add(strings.Repeat("ü", 200))
	f.Fuzz(func(t *testing.T, text string) {
		cluster := ownership.Cluster{ID: "id"}
		name := func(annotation string) string {
			group := &v1alpha1.InstanceGroup{}
			group.Annotations = map[string]string{v1alpha1.ServerGroupAnnotation: annotation}
			return plan.ServerGroupName(group, cluster)
		}
		got := name(text + "a")
		if len(got) > ownership.MaxText || !strings.HasSuffix(got, plan.ServerGroupSuffix(cluster)) ||
			got == name(text+"b") ||
			utf8.ValidString(text) && !utf8.ValidString(got) {
			t.Errorf("%q gives %q", text, got)
		}
	})
}

func FuzzUserData(f *testing.F) {
	for _, text := range []string{
		"#cloud-config\r\n${HOME} $1 {{ v1.id }}", "${MOORLINE_NAME", "${MOORLINE_X}", "\x1f\x8b\x08",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := plan.UserData(config.Secret("\ufeff${MOORLINE_ZONE} "+text), "workers", v1alpha1.Member{Zone: "$1"},
			plan.Network{})
		if !strings.Contains(text, "${MOORLINE_") && len(text) < 49000 && (err != nil || string(got) != "$1 "+text) {
			t.Errorf("%q became %q, %v", text, string(got), err)
		}
	})
}
