package octavia

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/moorline/moorline/pkg/openstack"
)

// MemberSpec is a member as it is asked for. A batch update resets whatever it is not told,
// so every field is always sent.
type MemberSpec struct {
	Name           string     `json:"name"`
	Address        netip.Addr `json:"address"`
	Port           int        `json:"protocol_port"`
	SubnetID       string     `json:"subnet_id,omitempty"`
	MonitorPort    int        `json:"monitor_port,omitempty"`
	MonitorAddress string     `json:"monitor_address,omitempty"`
	Weight         int        `json:"weight"`
	Enabled        bool       `json:"admin_state_up"`
	Backup         bool       `json:"backup,omitempty"`
}

// Member is a member as Octavia reports it.
type Member struct {
	MemberSpec
	ID     string `json:"id"`
	Status Status `json:"provisioning_status"`
}

func members(poolID string) collection {
	return collection{path: openstack.Path(pools().path, poolID, "members"), key: "member", op: "loadbalancer_member"}
}

// Members lists those of a pool.
func (c *Client) Members(ctx context.Context, poolID string) ([]Member, error) {
	return c.listMembers(ctx, poolID, "id")
}

// MembersWithoutIDs is enough for SetMembers, and a sixth smaller.
func (c *Client) MembersWithoutIDs(ctx context.Context, poolID string) ([]Member, error) {
	return c.listMembers(ctx, poolID)
}

func (c *Client) listMembers(ctx context.Context, poolID string, moreFields ...string) ([]Member, error) {
	request := members(poolID).request("list", http.MethodGet)
	// Members are most of what a large cluster reads, and half of each is of no use to us.
	request.Query = url.Values{"fields": append(moreFields,
		"name", "address", "protocol_port", "subnet_id", "monitor_port", "monitor_address",
		"weight", "admin_state_up", "backup", "provisioning_status",
	)}
	return openstack.ListWhere(ctx, c.api, request, "members", func(member Member) bool {
		return member.Status != Deleted
	})
}

// SetMembers replaces the whole list in one write. Members are matched by address and port.
func (c *Client) SetMembers(ctx context.Context, poolID string, all []MemberSpec) error {
	if all == nil {
		all = []MemberSpec{}
	}
	request := members(poolID).request("update", http.MethodPut)
	request.Op = "loadbalancer_members_update"
	request.Body = openstack.Wrap("members", all)
	return c.api.Do(ctx, request, nil)
}

// CreateMember adds one member.
func (c *Client) CreateMember(ctx context.Context, poolID string, member MemberSpec) error {
	_, err := create(ctx, c, members(poolID), member)
	return err
}

// UpdateMember changes one member's name, weight and monitor port.
func (c *Client) UpdateMember(ctx context.Context, poolID, memberID string, member MemberSpec) error {
	body := struct {
		Name        string `json:"name"`
		Weight      int    `json:"weight"`
		MonitorPort *int   `json:"monitor_port"`
	}{Name: member.Name, Weight: member.Weight}
	if member.MonitorPort != 0 {
		body.MonitorPort = &member.MonitorPort
	}
	return update(ctx, c, members(poolID), memberID, body)
}

// DeleteMember removes one member.
func (c *Client) DeleteMember(ctx context.Context, poolID, memberID string) error {
	return c.remove(ctx, members(poolID), memberID, nil)
}
