package fakecloud

import (
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

const maxNovaTag = 60

func novaRoutes() []route {
	return slices.Concat(novaCatalogRoutes(), novaVolumeRoutes(), []route{
		on("GET servers", http.StatusOK, func(r *call) (any, error) {
			return r.listServers(func(s *Server) any { return object{"id": s.ID, "name": s.Name, "links": []object{}} })
		}),
		on("GET servers/detail", http.StatusOK, func(r *call) (any, error) { return r.listServers(r.viewServer) }),
		on("POST servers", http.StatusAccepted, (*call).createServer),
		on("GET servers/*", http.StatusOK,
			withServer(func(r *call, s *Server) (any, error) { return object{"server": r.viewServer(s)}, nil })),
		on("PUT servers/*", http.StatusOK, withServer((*call).updateServer)),
		on("DELETE servers/*", http.StatusNoContent, withServer((*call).deleteServer)),
		on("POST servers/*/action", http.StatusAccepted, withServer((*call).actOnServer)),
		on("POST servers/*/metadata", http.StatusOK, withServer((*call).mergeServerMetadata)),
		on("PUT servers/*/tags", http.StatusOK, withServer((*call).retagServer)),
		on("PUT servers/*/tags/*", http.StatusCreated, withServer((*call).retagServer)),
		on("DELETE servers/*/tags/*", http.StatusNoContent, withServer((*call).retagServer)),
		on("GET servers/*/os-interface", http.StatusOK, withServer((*call).listInterfaces)),
		on("POST servers/*/os-interface", http.StatusOK, withServer((*call).attachInterface)),
		on("DELETE servers/*/os-interface/*", http.StatusAccepted, withServer((*call).detachInterface)),
	})
}

func withServer(handle func(*call, *Server) (any, error)) handler {
	return func(r *call) (any, error) {
		server := r.state.Servers.visible(r.who, r.args[0])
		if server == nil {
			return nil, notFound("Instance %s could not be found.", r.args[0])
		}
		if server.cellDown {
			return nil, errCellDown()
		}
		return handle(r, server)
	}
}

// serverView adds what depends on the microversion. Its fields hide the Server's of the same name.
type serverView struct {
	*Server
	Flavor  any       `json:"flavor"`
	Image   any       `json:"image"`
	VMState string    `json:"OS-EXT-STS:vm_state"`
	Tags    *[]string `json:"tags,omitempty"`
	Groups  *[]string `json:"server_groups,omitempty"`
}

type embeddedFlavor struct {
	Name  string `json:"original_name"`
	VCPUs int    `json:"vcpus"`
	RAM   int    `json:"ram"`
	Disk  int    `json:"disk"`
}

func (r *call) viewServer(server *Server) any {
	view := serverView{
		Server: server, Flavor: Ref{server.Flavor.ID}, Image: Ref{server.ImageID},
		VMState: strings.ToLower(server.Status),
	}
	switch server.Status {
	case "SHUTOFF":
		view.VMState = "stopped"
	case statusBuild:
		view.VMState = "building"
	}
	if len(r.args) == 0 && server.Fault != nil && server.HostID == "" {
		// For a list, Nova does not look for faults among the servers that no host took.
		listed := *server
		listed.Fault, view.Server = nil, &listed
	}
	if server.ImageID == "" {
		view.Image = ""
	}
	if r.since(26) {
		view.Tags = &server.Tags
	}
	if r.since(47) {
		view.Flavor = embeddedFlavor{server.Flavor.Name, server.Flavor.VCPUs, server.Flavor.RAM, server.Flavor.Disk}
	}
	if r.since(71) && len(r.args) > 0 {
		view.Groups = new(without([]string{server.GroupID}, ""))
	}
	return view
}

func (r *call) listServers(view func(*Server) any) (any, error) {
	name, err := regexp.Compile("(?i)" + r.Query.Get("name"))
	if err != nil {
		return nil, invalid("Invalid input for query parameters name. Value: %s. It is not a 'regex'",
			r.Query.Get("name"))
	}
	var since string
	if r.Query.Has("changes-since") {
		text := r.Query.Get("changes-since")
		moment, err := time.Parse(time.RFC3339, text)
		if err != nil {
			if moment, err = time.Parse(bareSeconds, text); err != nil {
				return nil, invalid("Invalid input for query parameters changes-since. Value: %s. "+
					"It is not a 'date-time'", text)
			}
		}
		since = moment.UTC().Format(zuluSeconds)
	}
	return listing[Server]{
		key: "servers", rows: inWorkingCells(r.state.Servers.rows), view: view,
		newestFirst: true, withDeleted: since != "",
		filters: map[string]func(*Server, []string) bool{
			"name":          func(s *Server, _ []string) bool { return name.MatchString(s.Name) },
			"changes-since": func(s *Server, _ []string) bool { return s.Updated >= since },
			"status":        func(s *Server, values []string) bool { return slices.Contains(values, s.Status) },
		},
	}.serve(r)
}

func (r *call) updateServer(server *Server) (any, error) {
	edited := *server
	if _, err := r.decode("server", &edited, "name description accessIPv4 accessIPv6"); err != nil {
		return nil, err
	}
	*server = edited
	r.touchServer(server)
	return object{"server": r.viewServer(server)}, nil
}

func (r *call) deleteServer(server *Server) (any, error) {
	server.TaskState = "deleting"
	r.touchServer(server)
	r.after(r.options.Delays.Server, func() {
		if r.endInError {
			server.Status, server.TaskState = statusError, ""
			r.touchServer(server)
		} else if r.state.Servers.Get(server.ID) != nil {
			r.removeServer(server)
		}
	})
	return nil, nil
}

func (r *call) actOnServer(server *Server) (any, error) {
	var actions attributes
	_ = json.Unmarshal([]byte(r.Body), &actions)
	for action, status := range map[string]string{
		"os-stop": "SHUTOFF", "os-start": statusActive, "shelve": "SHELVED_OFFLOADED", "unshelve": statusActive,
	} {
		if !actions.has(action) {
			continue
		}
		if server.Status == status || server.Status == statusBuild {
			return nil, errServerState(action, server)
		}
		server.Status = status
		r.touchServer(server)
		return nil, nil
	}
	return nil, invalid("There is no such action")
}

func errServerState(action string, server *Server) error {
	if server.TaskState != "" && server.Status != statusBuild {
		return conflict("Cannot '%s' instance %s while it is in task_state %s", action, server.ID, server.TaskState)
	}
	return conflict("Cannot '%s' instance %s while it is in vm_state %s",
		action, server.ID, strings.ToLower(server.Status))
}

// checkChangeable refuses what Nova allows only on a server that is built and at rest.
func checkChangeable(action string, server *Server) error {
	if server.Status == statusBuild || server.Status == statusError || server.TaskState != "" {
		return errServerState(action, server)
	}
	return nil
}

func (r *call) mergeServerMetadata(server *Server) (any, error) {
	var body struct{ Metadata map[string]string }
	if err := json.Unmarshal([]byte(r.Body), &body); err != nil {
		return nil, invalid("Malformed request body")
	}
	if err := checkChangeable("update metadata", server); err != nil {
		return nil, err
	}
	maps.Copy(server.Metadata, body.Metadata)
	r.touchServer(server)
	return object{"metadata": server.Metadata}, nil
}

func (r *call) retagServer(server *Server) (any, error) {
	if !r.since(26) {
		return nil, notFound("The resource could not be found.")
	}
	if err := checkChangeable("update tags", server); err != nil {
		return nil, err
	}
	tags, err := r.editTags(server.Tags, maxNovaTag)
	if err != nil {
		return nil, err
	}
	if server.Tags = tags; len(r.args) > 1 {
		return nil, nil
	}
	return object{"tags": tags}, nil
}

func viewInterface(port *Port) object {
	return object{
		"port_id": port.ID, "net_id": port.NetworkID, "mac_addr": port.MACAddress, "port_state": port.Status,
		"fixed_ips": port.FixedIPs,
	}
}

func (r *call) listInterfaces(server *Server) (any, error) {
	all := []object{}
	for _, id := range server.PortIDs {
		all = append(all, viewInterface(r.state.Ports.mustGet(id)))
	}
	return object{"interfaceAttachments": all}, nil
}

func (r *call) attachInterface(server *Server) (any, error) {
	var wanted struct {
		PortID    string `json:"port_id"`
		NetworkID string `json:"net_id"`
	}
	if _, err := r.decode("interfaceAttachment", &wanted, "port_id net_id tag"); err != nil {
		return nil, err
	}
	if err := checkChangeable("attach_interface", server); err != nil {
		return nil, err
	}
	port := r.state.Ports.visible(r.who, wanted.PortID)
	switch {
	case wanted.PortID == "" && r.state.Networks.visible(r.who, wanted.NetworkID) == nil:
		return nil, notFound("Network %s could not be found.", wanted.NetworkID)
	case wanted.PortID == "":
		var err error
		if port, err = r.addServerPort(server, wanted.NetworkID); err != nil {
			return nil, fail(http.StatusForbidden, "Maximum number of ports exceeded")
		}
	case port == nil:
		return nil, notFound("Port id %s could not be found.", wanted.PortID)
	case port.DeviceID != "":
		return nil, conflict("Port %s is still in use.", port.ID)
	}
	r.plug(server, port)
	return object{"interfaceAttachment": viewInterface(port)}, nil
}

func (r *call) detachInterface(server *Server) (any, error) {
	if !slices.Contains(server.PortIDs, r.args[1]) {
		return nil, notFound("Port %s is not attached", r.args[1])
	}
	r.unplug(server, r.state.Ports.mustGet(r.args[1]))
	return nil, nil
}
