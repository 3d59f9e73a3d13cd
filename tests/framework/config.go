package framework

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// WriteConfig writes a cloud.conf that logs in through the proxy and ends with the given
// sections, which may override any key. It returns the path.
func (s *Framework) WriteConfig(sections string) string {
	s.t.Helper()
	dir, err := os.MkdirTemp(s.Dir, "config-")
	check(s.t, err)
	path := filepath.Join(dir, "cloud.conf")
	check(s.t, os.WriteFile(path, []byte(s.ConfigText(sections)), 0o600))
	return path
}

// ConfigText returns what WriteConfig writes.
func (s *Framework) ConfigText(sections string) string {
	return GlobalSection(s.Login) + s.metadataSection(s.metadataURL) + sections + "\n"
}

// metadataSection keeps a program away from the metadata service and the config drive of the
// machine that runs the tests.
func (s *Framework) metadataSection(url string) string {
	return fmt.Sprintf("[Metadata]\nservice-url = %s\nconfig-drive-path = %q\n",
		url, filepath.Join(s.Dir, "no-config-drive"))
}

// GlobalSection spells a login as cloud.conf does. Client certificates are left out, since the
// proxy speaks plain HTTP and presents them itself.
func GlobalSection(login config.Cloud) string {
	var text strings.Builder
	text.WriteString("[Global]\n")
	for _, pair := range [][2]string{
		{"auth-url", login.AuthURL}, {"region", login.Region}, {"os-endpoint-type", login.EndpointType},
		{"user-id", login.UserID}, {"username", login.Username}, {"password", string(login.Password)},
		{"user-domain-id", login.UserDomainID}, {"user-domain-name", login.UserDomainName},
		{"tenant-id", login.ProjectID}, {"tenant-name", login.ProjectName},
		{"tenant-domain-id", login.ProjectDomainID}, {"tenant-domain-name", login.ProjectDomainName},
		{"domain-id", login.DomainID}, {"domain-name", login.DomainName},
		{"application-credential-id", login.ApplicationCredentialID},
		{"application-credential-name", login.ApplicationCredentialName},
		{"application-credential-secret", string(login.ApplicationCredentialSecret)},
		{"trust-id", login.TrustID}, {"trustee-id", login.TrusteeID},
		{"trustee-password", string(login.TrusteePassword)},
		{"token", string(login.Token)},
	} {
		if pair[1] != "" {
			text.WriteString(pair[0] + " = " + strconv.Quote(pair[1]) + "\n")
		}
	}
	return text.String()
}

// serveMetadata runs a metadata service on loopback for one server. With none it answers 404.
func serveMetadata(t T, server *nova.Server) (url string) {
	mux := http.NewServeMux()
	if server != nil {
		mux.HandleFunc("GET /openstack/latest/meta_data.json", func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(map[string]string{
				"uuid": server.ID, "name": server.Name, "availability_zone": server.Zone,
				"project_id": server.ProjectID,
			})
		})
	}
	service := httptest.NewServer(mux)
	t.Cleanup(service.Close)
	return service.URL
}
