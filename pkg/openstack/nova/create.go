package nova

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
)

const (
	createWithTagsMicroversion       = 52
	createWithVolumeTypeMicroversion = 67
	// Below this, Nova refuses a port that has a minimum bandwidth. The request is the same.
	createWithQoSPortMicroversion = 72
)

// NewServer describes a server to build on ports that already exist.
type NewServer struct {
	Name, FlavorID, ImageID, Zone, KeyName, ServerGroupID string

	PortIDs     []string
	Tags        []string
	Metadata    map[string]string
	UserData    config.Secret
	ConfigDrive bool
	// BootVolume, if set, is made from the image and deleted with the server.
	BootVolume *BootVolume
}

// BootVolume is a root disk in Cinder.
type BootVolume struct {
	SizeGiB int
	Type    string
}

type createRequest struct {
	Server serverBody `json:"server"`
	Hints  struct {
		Group string `json:"group"`
	} `json:"os:scheduler_hints,omitzero"`
}

type serverBody struct {
	Name        string            `json:"name"`
	Flavor      string            `json:"flavorRef"`
	Image       string            `json:"imageRef,omitempty"`
	Zone        string            `json:"availability_zone,omitempty"`
	KeyName     string            `json:"key_name,omitempty"`
	Networks    []portReference   `json:"networks"`
	Tags        []string          `json:"tags,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	UserData    string            `json:"user_data,omitempty"`
	ConfigDrive bool              `json:"config_drive,omitempty"`
	Devices     []blockDevice     `json:"block_device_mapping_v2,omitempty"`
}

type portReference struct {
	Port string `json:"port"`
}

type blockDevice struct {
	BootIndex           int    `json:"boot_index"`
	UUID                string `json:"uuid"`
	SourceType          string `json:"source_type"`
	DestinationType     string `json:"destination_type"`
	VolumeSize          int    `json:"volume_size"`
	VolumeType          string `json:"volume_type,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination"`
}

// CreateServer starts the build and returns the server's ID.
func (c *Client) CreateServer(ctx context.Context, server NewServer) (string, error) {
	needed, feature := createWithTagsMicroversion, "tagging a new server"
	if server.BootVolume != nil && server.BootVolume.Type != "" {
		needed, feature = createWithVolumeTypeMicroversion, "choosing the boot volume's type"
	}
	create := request("server_create", http.MethodPost, "servers")
	var err error
	if create.Microversion, err = c.upTo(ctx, createWithQoSPortMicroversion); err != nil {
		return "", err
	}
	if create.Microversion.Minor < needed {
		return "", &openstack.Error{Kind: openstack.Invalid, Service: openstack.Compute, Op: create.Op,
			Message: fmt.Sprintf("%s needs microversion 2.%d, and this cloud's Nova stops at %s",
				feature, needed, create.Microversion)}
	}
	body := server.body()
	create.Body, create.Secrets = body, []config.Secret{config.Secret(body.Server.UserData)}
	created, err := openstack.Fetch[Server](ctx, c.api, create, "server")
	return created.ID, err
}

func (s NewServer) body() createRequest {
	body := createRequest{Server: serverBody{
		Name: s.Name, Flavor: s.FlavorID, Image: s.ImageID, Zone: s.Zone, KeyName: s.KeyName,
		Tags: s.Tags, Metadata: s.Metadata, ConfigDrive: s.ConfigDrive,
		UserData: base64.StdEncoding.EncodeToString([]byte(s.UserData)),
	}}
	body.Hints.Group = s.ServerGroupID
	for _, id := range s.PortIDs {
		body.Server.Networks = append(body.Server.Networks, portReference{id})
	}
	if s.BootVolume != nil {
		body.Server.Image = ""
		body.Server.Devices = []blockDevice{{
			UUID: s.ImageID, SourceType: "image", DestinationType: "volume",
			VolumeSize: s.BootVolume.SizeGiB, VolumeType: s.BootVolume.Type, DeleteOnTermination: true,
		}}
	}
	return body
}

// CheckKeyPair gives a NotFound error if the user has no key pair of that name.
func (c *Client) CheckKeyPair(ctx context.Context, name string) error {
	return c.api.Do(ctx, query("keypair_get", openstack.Path("os-keypairs", name), nil), nil)
}

// FlavorSize is what a flavor gives a server.
type FlavorSize struct {
	CPUs      int64 `json:"vcpus"`
	MemoryMiB int64 `json:"ram"`
	DiskGiB   int64 `json:"disk"`
}

// GetFlavorSize reads a flavor by its ID.
func (c *Client) GetFlavorSize(ctx context.Context, id string) (FlavorSize, error) {
	return openstack.Fetch[FlavorSize](ctx, c.api, query("flavor_get", openstack.Path("flavors", id), nil), "flavor")
}

// AttachInterface joins a port to a server.
func (c *Client) AttachInterface(ctx context.Context, serverID, portID string) error {
	attach := request("server_interface_attach", http.MethodPost, openstack.Path("servers", serverID, "os-interface"))
	attach.Body = openstack.Wrap("interfaceAttachment", openstack.Wrap("port_id", portID))
	return c.api.Do(ctx, attach, nil)
}
