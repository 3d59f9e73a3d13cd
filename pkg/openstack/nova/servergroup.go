package nova

import (
	"context"
	"net/http"

	"github.com/moorline/moorline/pkg/openstack"
)

// serverGroupMicroversion brings the soft policies.
const serverGroupMicroversion = 15

// ServerGroup places its members together or apart.
type ServerGroup struct {
	ID       string   `json:"id,omitempty"`
	Name     string   `json:"name"`
	Policies []string `json:"policies"`
	Members  []string `json:"members,omitempty"`
}

// ListServerGroups returns the project's groups. Nova gives no more than its page size, and no
// link to the rest; the default quota is a hundredth of that.
func (c *Client) ListServerGroups(ctx context.Context) ([]ServerGroup, error) {
	return openstack.List[ServerGroup](ctx, c.api, query("server_group_list", "os-server-groups", nil), "server_groups")
}

// CreateServerGroup makes a group. Nova allows several of one name.
func (c *Client) CreateServerGroup(ctx context.Context, name, policy string) (ServerGroup, error) {
	create := request("server_group_create", http.MethodPost, "os-server-groups")
	create.Body = openstack.Wrap("server_group", ServerGroup{Name: name, Policies: []string{policy}})
	var err error
	if create.Microversion, err = c.upTo(ctx, serverGroupMicroversion); err != nil {
		return ServerGroup{}, err
	}
	return openstack.Fetch[ServerGroup](ctx, c.api, create, "server_group")
}

// DeleteServerGroup deletes a group, even one with members.
func (c *Client) DeleteServerGroup(ctx context.Context, id string) error {
	return c.api.Do(ctx, request("server_group_delete", http.MethodDelete, openstack.Path("os-server-groups", id)), nil)
}
