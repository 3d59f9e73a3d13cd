package neutron

import (
	"slices"

	"github.com/moorline/moorline/pkg/openstack"
)

// Standard holds the attributes that every Neutron object has.
type Standard struct {
	ID          string         `json:"id"`
	ProjectID   string         `json:"project_id"`
	Description string         `json:"description"`
	Tags        []string       `json:"tags"`
	Revision    int            `json:"revision_number"`
	CreatedAt   openstack.Time `json:"created_at"`
	UpdatedAt   openstack.Time `json:"updated_at"`
}

func (s Standard) standard() Standard { return s }

type object interface{ standard() Standard }

// Filter holds what any list can be narrowed by. In all filters an empty string or a nil list
// means any, and an empty list matches nothing. Long lists take several requests.
type Filter struct {
	IDs         []string
	ProjectID   string
	Description string
	// Tag must hold no comma.
	Tag string
}

func newSearch[T object](f Filter) *search[T] {
	s := &search[T]{}
	s.oneOf("id", f.IDs, func(item T) string { return item.standard().ID })
	s.equal("project_id", f.ProjectID, func(item T) string { return item.standard().ProjectID })
	s.equal("description", f.Description, func(item T) string { return item.standard().Description })
	s.where("tags", f.Tag, func(item T) bool { return slices.Contains(item.standard().Tags, f.Tag) })
	return s
}
