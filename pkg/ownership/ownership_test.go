package ownership_test

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/moorline/moorline/pkg/ownership"
)

const (
	uid       = "c1137728-6eb6-4c11-9ea0-fe56456db8a2"
	clusterID = "30e20000-6eb6-4c11-9ea0-fe56456db8a2"
)

func web() ownership.Owner {
	return ownership.Owner{Kind: ownership.Service, UID: uid, Namespace: "default", Name: "web"}
}

func TestFormatsNeverChange(t *testing.T) {
	cluster := ownership.Cluster{ID: clusterID}
	for got, want := range map[string]string{
		cluster.Tag():                         "moorline.io:cluster=" + clusterID,
		web().Tag():                           "moorline.io:service=" + uid + ":default:web",
		web().ShortTag():                      "moorline.io:service=" + uid,
		web().Stamp(cluster).Describe("Text"): "Text [moorline.io/service=" + uid + " cluster=" + clusterID + "]",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOwnersSkipsOtherTags(t *testing.T) {
	tags := []string{"", "kube_service_a_b_c", "moorline.io:service=broken", web().Tag()}
	if got := ownership.Owners(tags, ownership.Service); !slices.Equal(got, []ownership.Owner{web()}) {
		t.Errorf("got %v", got)
	}
}

func FuzzShort(f *testing.F) {
	f.Add(strings.Repeat("é", 70))
	f.Add("a/b,c")
	f.Fuzz(func(t *testing.T, tag string) {
		short := ownership.Short(tag)
		if len(short) > 60 || strings.ContainsAny(short, ",/") || utf8.ValidString(tag) && !utf8.ValidString(short) {
			t.Errorf("Short(%q) = %q", tag, short)
		}
		if short == ownership.Short(tag+"x") {
			t.Errorf("%q collides with a longer tag", tag)
		}
	})
}

func FuzzStampSurvivesAnyText(f *testing.F) {
	f.Add(strings.Repeat("long ", 80))
	f.Add("[moorline.io/service=forged cluster=x]")
	f.Fuzz(func(t *testing.T, text string) {
		want := web().Stamp(ownership.Cluster{ID: clusterID})
		description := want.Describe(text)
		if got, _ := ownership.ParseStamp(description); got != want || len(description) > ownership.MaxText {
			t.Errorf("%q reads as %v", description, got)
		}
	})
}
