package fakecloud

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
)

const statusBuild = "BUILD"

type serverRequest struct {
	Name           string                  `json:"name"`
	FlavorID       string                  `json:"flavorRef"`
	ImageID        string                  `json:"imageRef"`
	Zone           string                  `json:"availability_zone"`
	KeyName        string                  `json:"key_name"`
	UserData       string                  `json:"user_data"`
	Metadata       map[string]string       `json:"metadata"`
	Tags           []string                `json:"tags"`
	SecurityGroups []struct{ Name string } `json:"security_groups"`
	// Networks is a list, or the word "none" or "auto".
	Networks     json.RawMessage      `json:"networks"`
	BlockDevices []blockDeviceRequest `json:"block_device_mapping_v2"`

	nics  []nicRequest
	group *ServerGroup
}

type nicRequest struct {
	NetworkID string `json:"uuid"`
	PortID    string `json:"port"`
}

type blockDeviceRequest struct {
	SourceType          string `json:"source_type"`
	ID                  string `json:"uuid"`
	Size                int    `json:"volume_size"`
	Type                string `json:"volume_type"`
	DeleteOnTermination bool   `json:"delete_on_termination"`
}

func (r *call) createServer() (any, error) {
	var wanted serverRequest
	allowed := "name flavorRef imageRef availability_zone key_name user_data metadata security_groups networks " +
		"block_device_mapping_v2 config_drive" + r.allowedSince(19, "description") + r.allowedSince(52, "tags") +
		r.allowedSince(90, "hostname")
	if _, err := r.decode("server", &wanted, allowed); err != nil {
		return nil, err
	}
	for _, check := range []func(*serverRequest) error{
		r.checkServerRequest, r.checkServerNetworks, r.checkServerGroup,
	} {
		if err := check(&wanted); err != nil {
			return nil, err
		}
	}
	userData, err := base64.StdEncoding.DecodeString(wanted.UserData)
	if err != nil || len(wanted.UserData) > 65535 {
		return nil, invalid("Invalid input for field/attribute user_data.")
	}
	server := r.newServer(r.newID(), r.who.projectID, wanted.Name)
	server.Status, server.TaskState, server.Zone = statusBuild, "spawning", cmp.Or(wanted.Zone, "az1")
	server.Flavor, server.ImageID = *r.state.Flavors.mustGet(wanted.FlavorID), wanted.ImageID
	server.Tags, server.KeyName, server.UserData = orEmpty(wanted.Tags), Nullable(wanted.KeyName), string(userData)
	maps.Copy(server.Metadata, wanted.Metadata)
	if wanted.group != nil {
		server.GroupID, wanted.group.Members = wanted.group.ID, append(wanted.group.Members, server.ID)
	}
	r.state.Servers.add(r.now, server.ID, server.ProjectID, server)
	r.after(r.options.Delays.Server, func() { r.finishBuild(server, &wanted) })
	return object{
		"server": object{"id": server.ID, "links": []object{}, "OS-DCF:diskConfig": "MANUAL", "adminPass": "unused"},
	}, nil
}

func (r *call) checkServerRequest(wanted *serverRequest) error {
	switch {
	case wanted.Name == "":
		return invalid("Invalid input for field/attribute server. 'name' is a required property")
	case r.state.Flavors.Get(wanted.FlavorID) == nil:
		return invalid("Flavor %s could not be found.", wanted.FlavorID)
	case wanted.ImageID == "" && len(wanted.BlockDevices) == 0:
		return invalid("Missing imageRef attribute")
	case wanted.ImageID != "" && r.state.Images.Get(wanted.ImageID) == nil:
		return invalid("Image %s could not be found.", wanted.ImageID)
	case wanted.Zone != "" && !slices.Contains(computeZones(), wanted.Zone):
		return invalid("The requested availability zone is not available")
	case wanted.KeyName != "" && r.state.KeyPairs.visible(r.who, wanted.KeyName) == nil:
		return invalid("Invalid key_name provided.")
	case r.options.exceeds(Instances, r.state.Servers.oneMore(r.who.projectID)):
		limit := r.options.limit(Instances)
		return fail(http.StatusForbidden,
			"Quota exceeded for instances: Requested 1, but already used %d of %d instances", limit, limit)
	}
	for key, value := range wanted.Metadata {
		if len(key) > 255 || len(value) > 255 {
			return invalid("Invalid input for field/attribute metadata. %s is too long", key)
		}
	}
	return r.checkTags(wanted.Tags, maxNovaTag)
}

func (r *call) checkServerNetworks(wanted *serverRequest) error {
	switch text := string(wanted.Networks); {
	case text == "" && r.since(37):
		return invalid("Invalid input for field/attribute server. 'networks' is a required property")
	case text == `"none"` && r.since(37):
	case text == "" || text == `"auto"` && r.since(37):
		wanted.nics = []nicRequest{{NetworkID: PrivateNetworkID}}
	case json.Unmarshal(wanted.Networks, &wanted.nics) != nil:
		return invalid("Invalid input for field/attribute networks. Value: %s.", text)
	}
	for _, nic := range wanted.nics {
		switch port := r.state.Ports.visible(r.who, nic.PortID); {
		case nic.PortID == "" && r.state.Networks.visible(r.who, nic.NetworkID) == nil:
			return invalid("Network %s could not be found.", nic.NetworkID)
		case nic.PortID == "":
		case port == nil:
			return invalid("Port id %s could not be found.", nic.PortID)
		case port.DeviceID != "":
			return conflict("Port %s is still in use.", port.ID)
		case len(port.FixedIPs) == 0:
			return invalid("Port %s requires a FixedIP in order to be used.", port.ID)
		case r.options.Nova.PortsRequestResources && !r.since(72):
			return invalid("A port with a resource request needs microversion 2.72.")
		}
	}
	return nil
}

func (r *call) checkServerGroup(wanted *serverRequest) error {
	var body struct {
		Hints struct{ Group string } `json:"os:scheduler_hints"`
	}
	if err := json.Unmarshal([]byte(r.Body), &body); err != nil || body.Hints.Group == "" {
		return nil //nolint:nilerr // Other hints are not ours to judge.
	}
	if wanted.group = r.state.ServerGroups.visible(r.who, body.Hints.Group); wanted.group == nil {
		return invalid("Instance group %s could not be found.", body.Hints.Group)
	}
	if r.options.exceeds(ServerGroupMembers, func() int { return len(wanted.group.Members) + 1 }) {
		return fail(http.StatusForbidden, "Quota exceeded, too many servers in group")
	}
	return nil
}

// finishBuild binds the ports only now, so two servers can be promised the same one, as in Nova.
func (r *call) finishBuild(server *Server, wanted *serverRequest) {
	if server.Status != statusBuild {
		return
	}
	if server.TaskState == "spawning" {
		server.TaskState = ""
	}
	r.touchServer(server)
	fault := &ServerFault{
		Code: http.StatusInternalServerError, Created: server.Updated, Message: "No valid host was found. ",
	}
	if r.endInError || server.Flavor.Name == "unschedulable" {
		// Nova stores the state first and the reason next.
		server.Status = statusError
		r.after(r.options.Delays.Fault, func() { server.Fault = fault })
		return
	}
	server.setHost(server.Zone)
	for _, nic := range wanted.nics {
		port, err := r.state.Ports.Get(nic.PortID), error(nil)
		if nic.PortID == "" {
			port, err = r.addServerPort(server, nic.NetworkID)
		}
		if err != nil || port == nil || port.DeviceID != "" {
			fault.Message = "Build of instance " + server.ID +
				" aborted: Failed to allocate the network(s), not rescheduling."
			server.Status, server.Fault = statusError, fault
			return
		}
		r.plug(server, port)
	}
	if err := r.bootFrom(server, wanted.BlockDevices); err != nil {
		fault.Message = "Build of instance " + server.ID + " aborted: " + err.Error()
		server.Status, server.Fault = statusError, fault
		return
	}
	server.Status = statusActive
}
