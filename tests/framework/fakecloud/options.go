package fakecloud

import "time"

// Service names one API. It is also the first segment of that API's URLs.
type Service string

// The services of the cloud.
const (
	Identity      Service = "identity"
	Compute       Service = "compute"
	Network       Service = "network"
	LoadBalancing Service = "load-balancer"
	BlockStorage  Service = "volume"
	KeyManager    Service = "key-manager"
	Images        Service = "image"
)

// Options shape a cloud. The zero value is a quick, healthy one. Configure changes all of them
// but Seed, Forward and PrivateCIDR.
type Options struct {
	// Seed decides the IDs. Two clouds in one test need different seeds.
	Seed uint64
	// PrivateCIDR replaces 10.0.0.0/20, which holds 4,093 ports, as the range of private-v4.
	PrivateCIDR string
	// Forward puts private-v4 and public-v4 in a free part of 127.0.0.0/8 and makes load balancers
	// carry TCP from their VIP and floating IP to members there. It needs Close, and real time.
	Forward bool
	// EnforceSecurityGroups makes forwarding obey the groups on the members' ports.
	EnforceSecurityGroups bool

	// Latency is added to every request.
	Latency time.Duration
	Delays  Delays
	// TokenLifetime is one hour unless set.
	TokenLifetime time.Duration

	// PageSize caps every list's page, whatever limit was asked for.
	PageSize int
	// IgnoreFilters makes every list return all that the project may see.
	IgnoreFilters bool
	// ListLag makes lists stale: they miss what was created, and still show what was deleted,
	// within this time. Reads by ID stay current.
	ListLag time.Duration

	// Quotas limit each project. A kind that is absent has no limit, but for RouterRoutes (30),
	// AddressPairs (10), ServerGroupMembers (10) and ServerDisks (26). Negative means none.
	Quotas map[Quota]int

	// Without leaves services out of the catalog.
	Without []Service
	// WithoutExtensions turns off Neutron's "extraroute-atomic", "trunk" and the like.
	WithoutExtensions []string
	// MaxVersions replaces the newest version of Compute (2.93), LoadBalancing (2.26) and
	// BlockStorage (3.70).
	MaxVersions map[Service]string
	// CompleteGraphs makes the children in a request for a load balancer ACTIVE with it. Without
	// it they stay in PENDING_CREATE, as on Zed, and such a pool takes no member or monitor write.
	CompleteGraphs bool
	// FragileOVN leaves an OVN load balancer pending for good, as Zed's provider does, when it gets
	// a listener beside a monitor of the same transport, even one whose pool was deleted with it.
	// A write to a monitor leaves its listener pending, and a delete may leave its pool so.
	FragileOVN bool
	// SharePublicSubnets lets projects see public-v4 and public-v6, which Zed does not. Subnets
	// that a test adds are always seen. It is fixed by New.
	SharePublicSubnets bool
	// VolumeZones replaces az1 and az2 as Cinder's zones. The first is the default.
	VolumeZones []string
	// CrossZoneAttach lets a volume attach to a server in another zone.
	CrossZoneAttach bool
	// DependentClones makes Cinder behave as on Ceph: deleting a snapshot from which a volume was
	// made is accepted, and then the snapshot is available again.
	DependentClones bool
	// Disks is told what happens to volumes' data.
	Disks DiskHooks

	// VersionedRootsOnly puts a gateway in front that answers 404 for each service's unversioned root.
	VersionedRootsOnly bool
	// OtherRegions are listed in the catalog before Region. Nothing answers at their endpoints.
	OtherRegions []string

	Nova    NovaOptions
	Neutron NeutronOptions
	Octavia OctaviaOptions
	Cinder  CinderOptions
}

// Delays say how long asynchronous operations take. With zero, the reply still shows the pending
// state, and the next request finds the operation done.
type Delays struct {
	// Server is for a build or a delete.
	Server time.Duration
	// Fault is how long a server that no host takes is in ERROR with no reason.
	Fault time.Duration
	// LoadBalancerBuild is for a create, and LoadBalancerChange for every other write.
	LoadBalancerBuild  time.Duration
	LoadBalancerChange time.Duration
	// Volume is for a create, delete, extend or retype, and Attach for an attach or a detach.
	Volume time.Duration
	Attach time.Duration
	// Snapshot is for creating or deleting a snapshot or a backup.
	Snapshot time.Duration
}

// DiskHooks let a test keep real data behind volumes. Each is optional, runs when the operation
// finishes and must not call the Cloud. An error makes the operation fail as a backend's would.
type DiskHooks struct {
	// Create makes a volume, snapshot or backup: blank if sourceID is empty, else a copy of that one.
	Create func(id, sourceID string, sizeGiB int) error
	Delete func(id string) error
	Extend func(volumeID string, sizeGiB int) error
	// Attach gets the device name that Nova reports, such as /dev/vdb.
	Attach func(serverID, volumeID, device string) error
	Detach func(serverID, volumeID string) error
}

// Quota names a limit.
type Quota string

// The limits, named as the services' errors name them.
const (
	Instances          Quota = "instances"
	ServerGroups       Quota = "server_groups"
	ServerGroupMembers Quota = "server_group_members"
	ServerDisks        Quota = "disk_devices"
	Ports              Quota = "port"
	FloatingIPs        Quota = "floatingip"
	SecurityGroups     Quota = "security_group"
	SecurityGroupRules Quota = "security_group_rule"
	RouterRoutes       Quota = "routes"
	AddressPairs       Quota = "allowed_address_pairs"
	LoadBalancers      Quota = "Load Balancer"
	Listeners          Quota = "Listener"
	Pools              Quota = "Pool"
	Members            Quota = "Member"
	Monitors           Quota = "Health Monitor"
	Volumes            Quota = "volumes"
	Gigabytes          Quota = "gigabytes"
	Snapshots          Quota = "snapshots"
	Backups            Quota = "backups"
)

func (o *Options) limit(quota Quota) int {
	if limit, set := o.Quotas[quota]; set {
		return limit
	}
	switch quota {
	case RouterRoutes:
		return 30
	case AddressPairs, ServerGroupMembers:
		return 10
	case ServerDisks:
		return 26
	default:
		return -1
	}
}

// exceeds counts lazily, because most quotas are unset and counting is a scan.
func (o *Options) exceeds(quota Quota, wanted func() int) bool {
	limit := o.limit(quota)
	return limit >= 0 && wanted() > limit
}
