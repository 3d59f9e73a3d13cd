package fakecloud

import (
	"maps"
	"net/http"
	"strings"
)

// Image is a Glance image.
type Image struct {
	ID         string   `json:"id"`
	Name       string   `json:"name"`
	Status     string   `json:"status"`
	Visibility string   `json:"visibility"`
	CreatedAt  string   `json:"created_at"`
	Tags       []string `json:"tags"`
}

// AddImage adds a public image and returns its ID.
func (c *Cloud) AddImage(name string) string {
	defer c.lock()()
	return c.addImage(c.newID(), name).ID
}

func (c *Cloud) addImage(id, name string) *Image {
	return c.state.Images.add(c.now, id, everyone,
		&Image{id, name, "active", "public", c.timestamp(zuluSeconds), []string{}})
}

func glanceRoutes() []route {
	return []route{
		on("GET images", http.StatusOK, func(r *call) (any, error) {
			if operator, name, found := strings.Cut(r.Query.Get("name"), ":"); found {
				if operator != "eq" {
					return nil, invalid("Unable to filter by unknown operator '%s'.", operator)
				}
				r.Query = maps.Clone(r.Query)
				r.Query.Set("name", name)
			}
			return listing[Image]{key: "images", rows: r.state.Images.rows, newestFirst: true}.serve(r)
		}),
		on("GET images/*", http.StatusOK, func(r *call) (any, error) {
			if image := r.state.Images.Get(r.args[0]); image != nil {
				return image, nil
			}
			return nil, notFound("No image found with ID %s", r.args[0])
		}),
	}
}
