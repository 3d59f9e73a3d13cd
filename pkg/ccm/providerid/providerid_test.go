package providerid_test

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/moorline/moorline/pkg/ccm/providerid"
)

const server = "7b9cf879-7146-417c-abfd-cb4272f0c935"

func TestAcceptedForms(t *testing.T) {
	for text, region := range map[string]string{
		"openstack:///" + server:                  "",
		"openstack:///" + strings.ToUpper(server): "",
		"openstack://Region One/" + server:        "Region One",
		"/" + server:                              "",
		"RegionOne/" + server:                     "RegionOne",
	} {
		want := providerid.ID{Region: region, Server: server}
		if got, err := providerid.Parse(text); err != nil || got != want {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestRefusedForms(t *testing.T) {
	for _, text := range []string{
		"", server, "openstack://" + server, "openstack:///", "openstack:///a/b", "openstack:///..",
		"openstack:///detail", "openstack:///" + server + " ", "openstack:///a?b",
	} {
		if got, err := providerid.Parse(text); err == nil || errors.Is(err, providerid.ErrOtherProvider) {
			t.Errorf("Parse(%q) = %v, %v; want a syntax error", text, got, err)
		}
	}
	if _, err := providerid.Parse("aws:///eu-west-1a/i-1"); !errors.Is(err, providerid.ErrOtherProvider) {
		t.Errorf("another provider's ID: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"openstack:///" + server, "r/" + server, "aws:///a", "openstack://://", "/DETAIL"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := providerid.Parse(text)
		if err != nil {
			return
		}
		if id.Server == "" || url.PathEscape(id.Server) != id.Server {
			t.Errorf("Parse(%q) gave the server %q", text, id.Server)
		}
		if again, err := providerid.Parse(id.String()); err != nil || again != id {
			t.Errorf("%q does not survive a round trip: %v, %v", text, again, err)
		}
	})
}
