package model

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ownership"
)

func TestAFloatingIPIsKnownByEveryDescription(t *testing.T) {
	const uid = "0b9d6a52-7c1e-4f3a-9d2b-5e8f1a4c7b60"
	for _, name := range []string{"web", strings.Repeat("n", 63)} {
		service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: name, UID: uid}}
		id := Identify(service, ownership.Cluster{Name: "prod", ID: uid})
		inherited := floatingStart + id.Owner.String() + " from cluster prod"
		format1, format2 := id.Owner.Stamp(id.Cluster).Describe(inherited), id.FloatingDescription(false)

		if !strings.HasPrefix(format2, floatingStart) || !strings.HasSuffix(format2, " from cluster prod") ||
			len(format2) > ownership.MaxText {
			t.Errorf("%q lacks the usual start or ending, or is too long", format2)
		}
		for _, description := range []string{format1, format2, id.FloatingDescription(true)} {
			if !id.Owner.Owns(description) || !id.DescribesFloatingIP(description) {
				t.Errorf("%q is not recognised", description)
			}
		}
		if id.Owner.Owns(inherited) || !id.DescribesFloatingIP(inherited) {
			t.Errorf("%q must name the Service and prove nothing", inherited)
		}
	}
}

func TestRecordOfReadsEveryFormat(t *testing.T) {
	for text, want := range map[string]string{
		`{"loadBalancer":"a","held":["c"]}`: `{"format":1,"loadBalancer":"a","held":["c"]}`,
		`{"format":2,"loadBalancer":"a"}`:   `{"format":2,"loadBalancer":"a"}`,
		`{"loadBalancer":`:                  `{"format":0,"loadBalancer":""}`,
	} {
		service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{annotation.State: text}}}
		if got := RecordOf(service).Encode(); got != want {
			t.Errorf("%s is read as %s, want %s", text, got, want)
		}
	}
}
