package fakecloud

import (
	"cmp"
	"net/http"
	"slices"
)

// Flavor is a server size.
type Flavor struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	VCPUs int    `json:"vcpus"`
	RAM   int    `json:"ram"`
	Disk  int    `json:"disk"`
}

// KeyPair is an SSH key. Its name is its ID.
type KeyPair struct {
	Name      string `json:"name"`
	PublicKey string `json:"public_key"`
}

// ServerGroup is a placement policy and the servers under it.
type ServerGroup struct {
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	ProjectID string   `json:"project_id"`
	Policy    string   `json:"policy,omitempty"`
	Policies  []string `json:"policies,omitempty"`
	Members   []string `json:"members"`
}

func computeZones() []string { return []string{"az1", "az2"} }

func zoneList(zones []string) object {
	var all []object
	for _, zone := range zones {
		all = append(all, object{"zoneName": zone, "zoneState": object{"available": true}})
	}
	return object{"availabilityZoneInfo": all}
}

func novaCatalogRoutes() []route {
	listFlavors := func(r *call) (any, error) {
		return listing[Flavor]{key: "flavors", rows: r.state.Flavors.rows}.serve(r)
	}
	return []route{
		on("GET flavors", http.StatusOK, listFlavors),
		on("GET flavors/detail", http.StatusOK, listFlavors),
		on("GET flavors/*", http.StatusOK, func(r *call) (any, error) {
			if flavor := r.state.Flavors.Get(r.args[0]); flavor != nil {
				return object{"flavor": flavor}, nil
			}
			return nil, notFound("Flavor %s could not be found.", r.args[0])
		}),
		on("GET os-availability-zone",
			http.StatusOK, func(*call) (any, error) { return zoneList(computeZones()), nil }),
		on("GET limits", http.StatusOK, func(r *call) (any, error) {
			return object{"limits": object{"rate": []object{}, "absolute": object{
				"maxTotalCores": -1, "maxTotalRAMSize": -1,
				"maxTotalInstances":     r.options.limit(Instances),
				"totalInstancesUsed":    r.state.Servers.oneMore(r.who.projectID)() - 1,
				"maxServerGroups":       r.options.limit(ServerGroups),
				"maxServerGroupMembers": r.options.limit(ServerGroupMembers),
			}}}, nil
		}),
		on("POST os-keypairs", http.StatusCreated, func(r *call) (any, error) {
			var key KeyPair
			if _, err := r.decode("keypair", &key, "name public_key type"); err != nil {
				return nil, err
			}
			return object{"keypair": r.state.KeyPairs.add(r.now, key.Name, r.who.projectID, &key)}, nil
		}),
		on("GET os-keypairs/*", http.StatusOK, func(r *call) (any, error) {
			if key := r.state.KeyPairs.visible(r.who, r.args[0]); key != nil {
				return object{"keypair": key}, nil
			}
			return nil, notFound("Keypair %s not found for user %s", r.args[0], r.who.userID)
		}),
		on("GET os-server-groups", http.StatusOK, (*call).listServerGroups),
		on("POST os-server-groups", http.StatusOK, (*call).createServerGroup),
		on("GET os-server-groups/*", http.StatusOK, (*call).getOrDeleteServerGroup),
		on("DELETE os-server-groups/*", http.StatusNoContent, (*call).getOrDeleteServerGroup),
	}
}

func (r *call) viewServerGroup(group *ServerGroup) any {
	view := *group
	if !r.since(64) {
		view.Policy, view.Policies = "", []string{group.Policy}
	}
	return view
}

// listServerGroups comes in one piece: this list takes an offset, and never has a next link.
func (r *call) listServerGroups() (any, error) {
	whole := *r
	whole.outside = true
	page, err := listing[ServerGroup]{
		key: "server_groups", rows: r.state.ServerGroups.rows, view: r.viewServerGroup,
	}.serve(&whole)
	if err == nil {
		delete(page.(object), "server_groups_links")
	}
	return page, err
}

func (r *call) createServerGroup() (any, error) {
	group := &ServerGroup{ID: r.newID(), ProjectID: r.who.projectID, Members: []string{}}
	if _, err := r.decode("server_group", group,
		"name"+cmp.Or(r.allowedSince(64, "policy rules"), " policies")); err != nil {
		return nil, err
	}
	group.Policy, group.Policies = cmp.Or(append(group.Policies, group.Policy)...), nil
	if !slices.Contains([]string{"affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"}, group.Policy) {
		return nil, invalid("Invalid input for field/attribute policy. Value: %s.", group.Policy)
	}
	if r.options.exceeds(ServerGroups, r.state.ServerGroups.oneMore(r.who.projectID)) {
		return nil, fail(http.StatusForbidden, "Quota exceeded, too many server groups.")
	}
	return object{
		"server_group": r.viewServerGroup(r.state.ServerGroups.add(r.now, group.ID, group.ProjectID, group)),
	}, nil
}

func (r *call) getOrDeleteServerGroup() (any, error) {
	group := r.state.ServerGroups.visible(r.who, r.args[0])
	if group == nil {
		return nil, notFound("Instance group %s could not be found.", r.args[0])
	}
	if r.Method == http.MethodGet {
		return object{"server_group": r.viewServerGroup(group)}, nil
	}
	r.state.ServerGroups.remove(r.now, group.ID)
	return nil, nil
}
