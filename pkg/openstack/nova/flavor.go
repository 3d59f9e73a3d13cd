package nova

import (
	"context"

	"github.com/moorline/moorline/pkg/openstack"
)

// Flavor is a server size.
type Flavor struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// GetFlavor reads one flavor.
func (c *Client) GetFlavor(ctx context.Context, id string) (Flavor, error) {
	return openstack.Fetch[Flavor](ctx, c.api, query("flavor_get", openstack.Path("flavors", id), nil), "flavor")
}

// ListFlavors returns the flavors that the project may use.
func (c *Client) ListFlavors(ctx context.Context) ([]Flavor, error) {
	return openstack.List[Flavor](ctx, c.api, query("flavor_list", "flavors", nil), "flavors")
}
