package volume

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

const (
	// catalogMaxAge is how long the lists of zones and types are kept.
	catalogMaxAge = 10 * time.Minute
	// catalogRetryAge is their age before a request is refused: a zone or type may be new or back up.
	catalogRetryAge = 5 * time.Second
)

// volumeType finds a type by name or ID. An empty one is the project's default.
func (s *Service) volumeType(ctx context.Context, nameOrID string, maxAge time.Duration) (cinder.VolumeType, error) {
	if nameOrID == "" {
		return s.defaultType.Get(ctx, maxAge)
	}
	types, err := s.types.Get(ctx, maxAge)
	if err != nil {
		return cinder.VolumeType{}, err
	}
	i := slices.IndexFunc(types, func(t cinder.VolumeType) bool { return t.ID == nameOrID || t.Name == nameOrID })
	if i < 0 {
		// Cinder on MySQL takes a name in any case when it creates a volume.
		i = slices.IndexFunc(types, func(t cinder.VolumeType) bool { return strings.EqualFold(t.Name, nameOrID) })
	}
	if i < 0 {
		return cinder.VolumeType{}, fail(Invalid, "there is no volume type %q; the project has %s: "+
			"correct the class's parameter type", nameOrID, joinFew(convert(types, typeName)))
	}
	return types[i], nil
}

func typeName(t cinder.VolumeType) string { return t.Name }

func hasType(v cinder.Volume, t cinder.VolumeType) bool { return v.Type == t.Name || v.Type == t.ID }

// checkType refuses before anything is created, where Cinder shows the type's extra specs.
// checkFeatures decides the other cases.
func (c *creation) checkType(ctx context.Context) error {
	if !c.req.Multiattach || c.req.Type == "" && c.req.isCopy() {
		return nil
	}
	t, err := c.volumeType(ctx, c.req.Type, catalogRetryAge)
	if kind := openstack.KindOf(err); kind == openstack.Forbidden || kind == openstack.NotFound {
		return nil
	} else if err != nil || t.ExtraSpecs == nil || t.Multiattach() {
		return err
	}
	return fail(Invalid, "%s", c.notMultiattach(ctx, t.Name))
}

func (c *creation) notMultiattach(ctx context.Context, volumeType string) string {
	// The refusal stands without the list.
	types, _ := c.types.Get(ctx, catalogRetryAge)
	types = slices.DeleteFunc(slices.Clone(types), func(t cinder.VolumeType) bool { return !t.Multiattach() })
	remedy := "Cinder shows this project none, so ask the cloud's administrator"
	if len(types) > 0 {
		remedy = "set the class's type to one of these: " + joinFew(convert(types, typeName))
	}
	return fmt.Sprintf("ReadWriteMany needs a multiattach volume type, and %q is not one: %s", volumeType, remedy)
}

// checkFeatures removes a new volume that lacks what its class or claim demands.
func (c *creation) checkFeatures(ctx context.Context, v cinder.Volume) error {
	switch {
	case c.req.Encrypted && !v.Encrypted:
		return c.discard(ctx, v, fail(Invalid, "the class has encrypted: \"true\", but Cinder does not encrypt "+
			"volumes of type %q: set the class's type to an encrypted one", v.Type))
	case c.req.Multiattach && !v.Multiattach:
		return c.discard(ctx, v, fail(Invalid, "%s", c.notMultiattach(ctx, v.Type)))
	}
	return nil
}

// checkTypeEncrypts fails if a retype would decrypt v. Cinder shows a type's encryption only to
// administrators, so an empty volume of the type is made and removed. A retry finds it by its name.
func (s *Service) checkTypeEncrypts(ctx context.Context, op *operation, v cinder.Volume, t cinder.VolumeType) error {
	probe, err := s.Create(ctx, CreateRequest{
		Name: "moorline-probe-" + v.ID + "-" + t.ID, Description: description + " to see whether its type encrypts",
		MinGiB: 1, Type: t.ID, Zone: v.Zone,
	})
	if err == nil {
		err = s.remove(ctx, op, probe.ID)
	}
	switch {
	case err != nil:
		return fmt.Errorf("trying type %q on a temporary volume, to see whether it encrypts: %w", t.Name, err)
	case !probe.Encrypted:
		return fail(Invalid, "volume %s is encrypted and type %q is not: name an encrypted type, "+
			"or clone the claim into a plain class", v.ID, t.Name)
	}
	return nil
}

// retypeCopy gives its own type to a copy that Cinder would only make in its source's.
func (c *creation) retypeCopy(ctx context.Context, v cinder.Volume) (cinder.Volume, error) {
	if !c.awaitsRetype(v) {
		return v, nil
	}
	retyped, err := c.retype(ctx, c.op, v.ID, c.req.Type, false)
	if kind := openstack.KindOf(err); KindOf(err) == Failed ||
		kind == openstack.Invalid || kind == openstack.Quota || kind == openstack.Forbidden {
		return v, c.discard(ctx, v, fmt.Errorf("the source has type %q, and its copy cannot become type %q: "+
			"use a class of the source's type, or restore from a backup: %w", v.Type, c.req.Type, err))
	}
	return retyped, err
}

func (c *creation) awaitsRetype(v cinder.Volume) bool {
	return c.req.Type != "" && IsCopy(v) && v.Metadata[retypeKey] == c.req.Type
}
