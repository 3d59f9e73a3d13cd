package controller

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/volume"
)

// cloudSecret is the only key that is read from a request's secrets.
const cloudSecret = "cloud"

// cloud is one of the clouds in --cloud-name.
type cloud struct {
	*volume.Service
	name, region string
}

// resource is a volume or snapshot. Its ID does not say which cloud has it.
type resource struct {
	id   string
	read func(context.Context, *cloud) error
}

func volumeResource(id string) resource {
	return resource{id, func(ctx context.Context, c *cloud) error {
		_, err := c.Volume(ctx, id)
		return err
	}}
}

func snapshotResource(id string) resource {
	return resource{id, func(ctx context.Context, c *cloud) error {
		_, err := c.Snapshot(ctx, id)
		return err
	}}
}

func (s *Server) cloudNamed(name string) *cloud {
	if i := slices.IndexFunc(s.clouds, func(c *cloud) bool { return c.name == name }); i >= 0 {
		return s.clouds[i]
	}
	return nil
}

func namesOf(clouds []*cloud) []string {
	var names []string
	for _, c := range clouds {
		names = append(names, c.name)
	}
	return names
}

// chosenCloud returns the cloud that a request's secrets name, or the only one. Otherwise it is nil.
func (s *Server) chosenCloud(secrets map[string]string) (*cloud, error) {
	name, given := secrets[cloudSecret]
	switch c := s.cloudNamed(strings.TrimSpace(name)); {
	case given && c != nil:
		return c, nil
	case given:
		// The value is left out, in case someone has put a credential there.
		return nil, invalid("the key %q of the class's Secret must name one of the clouds in --cloud-name: %q",
			cloudSecret, namesOf(s.clouds))
	case len(s.clouds) == 1:
		return s.clouds[0], nil
	}
	return nil, nil
}

// cloudOf returns the cloud that the secrets name, or else the one that has the resource.
func (s *Server) cloudOf(ctx context.Context, secrets map[string]string, r resource) (*cloud, error) {
	if c, err := s.chosenCloud(secrets); c != nil || err != nil {
		return c, err
	}
	return locate(ctx, s.clouds, r)
}

// locate asks all clouds at once, so that one which is down holds up no other. It says NotFound
// only if every cloud has.
func locate(ctx context.Context, clouds []*cloud, r resource) (*cloud, error) {
	type answer struct {
		cloud *cloud
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, len(clouds))
	for _, c := range clouds {
		go func() { answers <- answer{c, r.read(ctx, c)} }()
	}
	err := status.Errorf(codes.NotFound, "none of the clouds %q has %s: "+
		"it was deleted, or its cloud is missing from --cloud-name", namesOf(clouds), r.id)
	for range clouds {
		if a := <-answers; a.err == nil {
			return a.cloud, nil
		} else if volume.KindOf(a.err) != volume.NotFound {
			err = status.Errorf(codes.Unavailable, "cloud %q cannot be asked for %s: %v", a.cloud.name, r.id, a.err)
		}
	}
	return nil, err
}

// release runs a delete or a detach, for which "not found" is success. It first makes sure that no
// other cloud has the resource, or a wrong secret would pass for a finished job.
func (s *Server) release(ctx context.Context, secrets map[string]string, r resource, work func(*cloud) error) error {
	asked, err := s.cloudOf(ctx, secrets, r)
	if err != nil {
		return ignoreNotFound(err)
	}
	if err := work(asked); volume.KindOf(err) != volume.NotFound {
		return toStatus(err)
	}
	other, err := locate(ctx, slices.DeleteFunc(slices.Clone(s.clouds), func(c *cloud) bool { return c == asked }), r)
	if err != nil {
		return ignoreNotFound(err)
	}
	return status.Errorf(codes.FailedPrecondition,
		"%s is in cloud %q, but the class's Secret chooses another: correct its key %q", r.id, other.name, cloudSecret)
}

func ignoreNotFound(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}
