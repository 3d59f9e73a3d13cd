// Package barbican stores certificates in OpenStack's key manager, and checks references to them.
package barbican

import (
	"context"
	"fmt"
	"strings"

	"github.com/moorline/moorline/pkg/openstack"
)

// Client calls Barbican.
type Client struct{ api *openstack.Client }

// New does no I/O.
func New(api *openstack.Client) *Client { return &Client{api: api} }

// Ref names a container or a secret.
type Ref struct{ kind, id string }

// ParseRef reads a URL that ends in containers/<id> or secrets/<id>. The rest is dropped:
// users write these, and our token must go only to the catalog's Barbican.
func ParseRef(text string) (Ref, error) {
	parts := strings.Split(text, "/")
	if last := len(parts) - 1; last > 0 && parts[last] != "" {
		if kind := parts[last-1]; kind == "containers" || kind == "secrets" {
			return Ref{kind: strings.TrimSuffix(kind, "s"), id: parts[last]}, nil
		}
	}
	return Ref{}, fmt.Errorf("%q does not end in containers/<id> or secrets/<id>", text)
}

// Check fails unless the reference exists and we may read it. It fetches no payload.
func (c *Client) Check(ctx context.Context, ref Ref) error {
	return c.api.Do(ctx, openstack.Request{
		Service: openstack.KeyManager, Op: ref.kind + "_get", Path: openstack.Path(ref.kind+"s", ref.id),
	}, nil)
}
