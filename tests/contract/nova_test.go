package contract

import (
	"strings"
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
)

func (s *session) glance() api { return api{session: s, service: openstack.Image} }

// boot starts a server with further attributes, and waits for the status.
func (s *session) boot(name, flavor, attributes, status string) string {
	s.Helper()
	id, _ := s.nova().create(202, "servers",
		`{"server":{"name":%q,"flavorRef":%q,"imageRef":%q,"availability_zone":"az1",%s}}`,
		name, flavor, s.glance().idOf("images", "dummy"), attributes)
	s.nova().await("servers/"+id, "server.status", status)
	return id
}

func TestServers(t *testing.T) {
	onBoth(t, func(s *session) {
		c, n := s.nova(), s.neutron()
		c.want(404, "GET servers/%s", missingID).has("itemNotFound.code", "404").is(openstack.NotFound)
		c.at(2, 200).want(406, "GET servers")
		c.want(400, "GET servers?name=(")
		c.want(400, "GET servers?marker=%s", missingID)
		c.want(400, `POST servers {"server":{"name":"x","flavorRef":"1","networks":"none","imageRef":%q,"tags":[%q]}}`,
			s.glance().idOf("images", "dummy"), strings.Repeat("x", 61))
		c.want(200, "GET flavors/detail").has("flavors.0.name", "m1.tiny")
		s.glance().want(404, "GET images/%s", missingID).is(openstack.NotFound)

		network := n.idOf("networks", "private")
		port, _ := n.create(201, "ports", `{"port":{"network_id":%q}}`, network)
		id := s.boot("contract.a", "1", `"tags":["t"],"networks":[{"port":"`+port+`"}]`, "ACTIVE")
		c.want(200, "GET servers/%s", id).has("server.flavor.original_name", "m1.tiny",
			"server.addresses.private.#", "2")
		c.at(2, 1).want(200, "GET servers/%s?old", id).has("server.flavor.id", "1", "server.tags", absent)
		c.want(200, "GET servers/detail?name=^CONTRACT.A$").has("servers.#", "1")
		c.want(200, "GET servers?tags=t&limit=1").has("servers_links.0.rel", "next")
		n.want(200, "GET ports/%s", port).has("port.device_id", id, "port.device_owner", "compute:az1")
		c.want(409, `POST servers/%s/os-interface {"interfaceAttachment":{"port_id":%q}}`, id, port)
		c.want(200, "GET servers/%s/os-interface", id).has("interfaceAttachments.0.port_id", port)

		time.Sleep(2 * time.Second)
		updated := c.want(200, "GET servers/%s", id).get("server.updated")
		c.want(202, "DELETE servers/%s/os-interface/%s", id, port)
		n.await("ports/"+port, "port.device_id", "")
		c.want(200, `POST servers/%s/os-interface {"interfaceAttachment":{"port_id":%q}}`, id, port)
		c.want(200, `PUT servers/%s/tags {"tags":["u"]}`, id)
		c.want(200, "GET servers/%s", id).has("server.updated", updated)

		c.want(204, "DELETE servers/%s", id)
		c.await("servers/"+id, "", "404")
		c.want(200, "GET servers/detail?name=contract.a&changes-since=%s", updated).has("servers.0.status", "DELETED")
		c.want(200, "GET servers?marker=%s", id)
		n.want(200, "GET ports/%s", port).has("port.device_id", "")
	})
}

func TestFailedServersAndGroups(t *testing.T) {
	onBoth(t, func(s *session) {
		c := s.nova()
		group, created := c.create(200, "os-server-groups",
			`{"server_group":{"name":"contract","policy":"soft-anti-affinity"}}`)
		created.has("server_group.policy", "soft-anti-affinity")
		c.create(200, "os-server-groups", `{"server_group":{"name":"contract","policy":"affinity"}}`)
		c.want(200, "GET os-server-groups?limit=1").has("server_groups.#", "1", "server_groups_links", absent)
		id := s.boot("failed", "5", `"networks":"none"},"os:scheduler_hints":{"group":"`+group+`"`, "ERROR")
		failed := c.want(200, "GET servers/%s", id).has("server.hostId", "")
		if message := failed.get("server.fault.message"); !strings.HasPrefix(message, "No valid host") {
			s.Errorf("the fault is %q", message)
		}
		c.want(200, "GET os-server-groups/%s", group).has("server_group.members.0", id)
		c.want(409, `PUT servers/%s/tags {"tags":["u"]}`, id)
	})
}
