// Package metadata tells a process which OpenStack server it runs on.
package metadata

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/moorline/moorline/pkg/config"
)

// Instance is what Nova tells a server about itself.
type Instance struct {
	UUID             string   `json:"uuid"`
	Name             string   `json:"name"`
	AvailabilityZone string   `json:"availability_zone"`
	ProjectID        string   `json:"project_id"`
	Devices          []Device `json:"devices"`
}

// Device is a disk or a network interface. Nova lists only those that have a tag.
type Device struct {
	Type    string `json:"type"`
	Bus     string `json:"bus"`
	Address string `json:"address"`
	Serial  string `json:"serial"`
}

const (
	documentPath = "openstack/latest/meta_data.json"
	// maxDocumentSize is far above real documents, which take a few KiB.
	maxDocumentSize = 1 << 20
)

// Reader finds the metadata. It is safe for concurrent use.
type Reader struct {
	settings config.Metadata
	devRoot  string
	cached   atomic.Pointer[Instance]
}

// New does no I/O. devRoot is the folder that holds the host's devices, normally /dev. The
// host's sys is beside it.
func New(settings config.Metadata, devRoot string) *Reader {
	return &Reader{settings: settings, devRoot: devRoot}
}

// Instance tries the sources in the configured order, and remembers the first answer.
func (r *Reader) Instance(ctx context.Context) (Instance, error) {
	if r.cached.Load() == nil {
		found, err := r.search(ctx)
		if err != nil {
			return Instance{}, err
		}
		r.cached.CompareAndSwap(nil, &found)
	}
	instance := *r.cached.Load()
	instance.Devices = slices.Clone(instance.Devices)
	return instance, nil
}

// Devices asks the metadata service afresh, since a config drive is written once, at boot.
// It fails if search-order leaves that service out.
func (r *Reader) Devices(ctx context.Context) ([]Device, error) {
	if !slices.Contains(r.settings.SearchOrder, config.MetadataService) {
		return nil, errors.New("[Metadata] search-order leaves out metadataService, " +
			"the only source of a current device list")
	}
	instance, err := r.fromService(ctx)
	if err != nil {
		return nil, fmt.Errorf("metadata service: %w", err)
	}
	return instance.Devices, nil
}

func (r *Reader) search(ctx context.Context) (Instance, error) {
	failure := errors.New("no instance metadata")
	for _, source := range r.settings.SearchOrder {
		var (
			instance Instance
			err      error
		)
		if source == config.ConfigDrive {
			instance, err = r.fromConfigDrive()
		} else {
			instance, err = r.fromService(ctx)
		}
		if err == nil {
			return instance, nil
		}
		failure = fmt.Errorf("%w; %s: %w", failure, source, err)
	}
	return Instance{}, fmt.Errorf("%w. Let the pod reach the server's config drive or the metadata service, "+
		"and name that source in [Metadata] search-order", failure)
}

// serverID is looser than a UUID, yet keeps the ID safe in a URL or a path.
var serverID = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z_-]{0,127}$`)

// parse never quotes the document, which can hold the administrator's password.
func parse(document io.Reader) (Instance, error) {
	content, err := io.ReadAll(io.LimitReader(document, maxDocumentSize+1))
	if err != nil {
		return Instance{}, fmt.Errorf("reading meta_data.json: %w", err)
	}
	if len(content) > maxDocumentSize {
		return Instance{}, errors.New("meta_data.json is larger than the limit of 1 MiB")
	}
	var instance Instance
	if err := json.Unmarshal(content, &instance); err != nil {
		return Instance{}, fmt.Errorf("meta_data.json is not Nova's JSON: %w", err)
	}
	if !serverID.MatchString(instance.UUID) {
		return Instance{}, errors.New("meta_data.json has no valid uuid")
	}
	return instance, nil
}
