package servercache

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/openstack/nova"
)

// Server is what is kept of each server in the project.
type Server struct {
	ID, Name, Status string
	HostID, Zone     string
	// Hostname is the metadata item of that name.
	Hostname  string
	AccessIPs []netip.Addr
	// ReadAt is when Nova last described this server. A later list of changes that leaves it out
	// means that it has not changed.
	ReadAt time.Time

	projectID string
	flavor    nova.ServerFlavor
	created   time.Time
	addresses []novaAddress
}

type novaAddress struct {
	Address
	mac string
}

func newServer(full nova.Server, readAt time.Time) Server {
	server := Server{
		ID: full.ID, Name: full.Name, Status: full.Status, HostID: full.HostID, Zone: full.Zone,
		Hostname: full.Metadata["hostname"], ReadAt: readAt,
		projectID: full.ProjectID, flavor: full.Flavor, created: full.Created.Time,
	}
	for _, text := range []string{full.AccessIPv4, full.AccessIPv6} {
		if ip, err := netip.ParseAddr(text); err == nil {
			server.AccessIPs = append(server.AccessIPs, ip)
		}
	}
	for _, network := range slices.Sorted(maps.Keys(full.Addresses)) {
		for _, address := range full.Addresses[network] {
			if ip, err := netip.ParseAddr(address.Addr); err == nil {
				server.addresses = append(server.addresses,
					novaAddress{Address{IP: ip, Network: network, Floating: address.Type == "floating"}, address.MAC})
			}
		}
	}
	return server
}
