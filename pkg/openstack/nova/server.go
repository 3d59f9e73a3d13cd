package nova

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
)

// serverMicroversion gives tags (2.26) and the flavor's name within the server (2.47). It stays
// below 2.69, from which a cell that is down yields servers with most fields missing.
const serverMicroversion = 47

// The server states that callers tell apart.
const (
	StatusActive           = "ACTIVE"
	StatusBuild            = "BUILD"
	StatusError            = "ERROR"
	StatusShutoff          = "SHUTOFF"
	StatusShelved          = "SHELVED"
	StatusShelvedOffloaded = "SHELVED_OFFLOADED"
	StatusDeleted          = "DELETED"
	StatusSoftDeleted      = "SOFT_DELETED"
)

// Server is a compute instance.
type Server struct {
	ID         string            `json:"id"`
	Name       string            `json:"name"`
	Status     string            `json:"status"`
	TaskState  string            `json:"OS-EXT-STS:task_state"`
	ProjectID  string            `json:"tenant_id"`
	HostID     string            `json:"hostId"`
	Zone       string            `json:"OS-EXT-AZ:availability_zone"`
	AccessIPv4 string            `json:"accessIPv4"`
	AccessIPv6 string            `json:"accessIPv6"`
	Metadata   map[string]string `json:"metadata"`
	Tags       []string          `json:"tags"`
	// Addresses is keyed by network name.
	Addresses map[string][]Address `json:"addresses"`
	Flavor    ServerFlavor         `json:"flavor"`
	Fault     Fault                `json:"fault"`
	Volumes   []AttachedVolume     `json:"os-extended-volumes:volumes_attached"`
	Created   openstack.Time       `json:"created"`
	Updated   openstack.Time       `json:"updated"`
}

// Address is a fixed or floating IP of a server.
type Address struct {
	Addr string `json:"addr"`
	// Type is "fixed" or "floating".
	Type string `json:"OS-EXT-IPS:type"`
	MAC  string `json:"OS-EXT-IPS-MAC:mac_addr"`
}

// ServerFlavor has the Name on clouds with microversion 2.47, and the ID on older ones.
type ServerFlavor struct {
	ID   string `json:"id"`
	Name string `json:"original_name"`
}

// Fault says why a server is in ERROR.
type Fault struct {
	Message string `json:"message"`
}

// AttachedVolume is a volume that Nova counts as the server's.
type AttachedVolume struct {
	ID string `json:"id"`
}

// GetServer reads one server. It fails as NotFound only if Nova names this ID in its answer.
func (c *Client) GetServer(ctx context.Context, id string) (Server, error) {
	return c.getServer(ctx, id, false)
}

// ProbeServer is GetServer for a caller that does its own back-off. Its failure is not retried, and
// does not count as an outage of Nova: the server's cell may be the only one that is down.
func (c *Client) ProbeServer(ctx context.Context, id string) (Server, error) {
	return c.getServer(ctx, id, true)
}

func (c *Client) getServer(ctx context.Context, id string, probe bool) (Server, error) {
	get := request("server_get", http.MethodGet, openstack.Path("servers", id))
	get.Probe = probe
	var err error
	if get.Microversion, err = c.upTo(ctx, serverMicroversion); err != nil {
		return Server{}, err
	}
	server, err := openstack.Fetch[Server](ctx, c.api, get, "server")
	if openstack.IsNotFound(err) && !strings.Contains(err.Error(), id) {
		// Nova gives the same fault for a route that it lacks, but then names no server.
		return Server{}, &openstack.Error{Kind: openstack.Unavailable, Service: openstack.Compute, Op: get.Op,
			Message: fmt.Sprintf("a 404 that is not about server %s: %v", id, err)}
	}
	return server, err
}

// ServerFilter narrows a list; the zero value is every server of the project.
type ServerFilter struct {
	// NamePrefix is plain text, matched in any letter case.
	NamePrefix string
	// Tags must all be present.
	Tags []string
	// ChangesSince is in Nova's time. With it the list holds deleted servers too, and may hold
	// older changes.
	ChangesSince time.Time
	// Keep, if set, drops servers page by page, so that a large project takes little memory.
	Keep func(Server) bool
}

// ListServers returns the servers that match.
func (c *Client) ListServers(ctx context.Context, filter ServerFilter) ([]Server, error) {
	list := query("server_list", "servers/detail", url.Values{})
	if filter.NamePrefix != "" {
		list.Query.Set("name", prefixPattern(filter.NamePrefix))
	}
	if len(filter.Tags) > 0 {
		list.Query.Set("tags", strings.Join(filter.Tags, ","))
	}
	if !filter.ChangesSince.IsZero() {
		list.Query.Set("changes-since", filter.ChangesSince.UTC().Format(time.RFC3339))
	}
	var err error
	if list.Microversion, err = c.upTo(ctx, serverMicroversion); err != nil {
		return nil, err
	}
	return openstack.ListWhere(ctx, c.api, list, "servers", filter.matches)
}

func (f ServerFilter) matches(server Server) bool {
	for _, tag := range f.Tags {
		if !slices.Contains(server.Tags, tag) {
			return false
		}
	}
	return strings.HasPrefix(strings.ToLower(server.Name), strings.ToLower(f.NamePrefix)) &&
		(f.Keep == nil || f.Keep(server))
}

// prefixPattern makes a regular expression for Nova's database. Escapes differ between
// databases, so punctuation becomes a wildcard, and our own check does the rest.
func prefixPattern(prefix string) string {
	pattern := []byte{'^'}
	for _, c := range []byte(prefix) {
		switch {
		case c >= 0x80:
			return string(pattern)
		case c == '-' || c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z':
			pattern = append(pattern, c)
		default:
			pattern = append(pattern, '.')
		}
	}
	return string(pattern)
}

// DeleteServer starts the deletion.
func (c *Client) DeleteServer(ctx context.Context, id string) error {
	return c.api.Do(ctx, request("server_delete", http.MethodDelete, openstack.Path("servers", id)), nil)
}
