// Package glance is a typed view of the image API.
package glance

import (
	"context"
	"net/url"
	"regexp"

	"github.com/moorline/moorline/pkg/openstack"
)

// StatusActive is the one state in which an image can be booted.
const StatusActive = "active"

var idForm = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// Client makes image requests.
type Client struct{ api *openstack.Client }

// New does no I/O.
func New(api *openstack.Client) *Client { return &Client{api: api} }

// Image is a disk image.
type Image struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Status string `json:"status"`
}

// FindImages returns the image with this ID, or else the images with this name.
func (c *Client) FindImages(ctx context.Context, nameOrID string) ([]Image, error) {
	if idForm.MatchString(nameOrID) {
		// A list would leave out hidden and community images, which can still be booted.
		var image Image
		get := openstack.Request{Service: openstack.Image, Op: "image_get", Path: openstack.Path("images", nameOrID)}
		if err := c.api.Do(ctx, get, &image); !openstack.IsNotFound(err) {
			return []Image{image}, err
		}
	}
	list := openstack.Request{Service: openstack.Image, Op: "image_list", Path: "images"}
	// Glance reads the text before a colon as an operator, unless it is given one.
	list.Query = url.Values{"name": {"eq:" + nameOrID}}
	return openstack.ListWhere(ctx, c.api, list, "images", func(image Image) bool { return image.Name == nameOrID })
}
