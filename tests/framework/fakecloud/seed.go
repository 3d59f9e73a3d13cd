package fakecloud

import (
	"cmp"
	"net/netip"
	"strconv"
	"time"
)

// What every cloud starts with. The names are the lab's.
const (
	Region = "RegionOne"
	// ProjectName is also the user's name.
	ProjectName = "demo"
	ProjectID   = "8fad112136974f42a168d98c798af73e"
	UserID      = "b0cfe948ef004dbb90aea124618663b6"
	// Password and ApplicationCredentialSecret occur nowhere else, so tests can search logs for them.
	Password                    = "fake-password-7c1e"               //nolint:gosec // It opens nothing.
	ApplicationCredentialID     = "4d2f6a1c9b7e4c0f8a3d5e6b7c8d9e0f" //nolint:gosec // It opens nothing.
	ApplicationCredentialName   = "lab"
	ApplicationCredentialSecret = "fake-credential-secret-52ab" //nolint:gosec // It opens nothing.
	// TrustID is a trust on the demo project whose trustee is the demo user.
	TrustID = "9a8b7c6d5e4f40318293a4b5c6d7e8f9"

	PublicNetworkID   = "866db900-5521-4a3d-943b-38277362d101"
	PublicSubnetID    = "0c5d3f7e-2b1a-4c9d-8e6f-1a2b3c4d5e04"
	PublicSubnetV6ID  = "0c5d3f7e-2b1a-4c9d-8e6f-1a2b3c4d5e06"
	PrivateNetworkID  = "41477af6-c1a4-426b-a881-4d58c2bfa4a1"
	PrivateSubnetID   = "1df0b921-ae6b-4501-9e43-1352d4e4157c"
	PrivateSubnetV6ID = "e053400b-0c51-48c7-a48c-281af322709c"
	RouterID          = "7542105c-8a95-40aa-9c0b-14e7e463ec76"
	DefaultGroupID    = "e040463d-2d7f-4c40-bcdf-eeaddd4516cc"
	ImageID           = "523b5b88-5125-4f39-9585-e1ed77441f33"

	// serviceProjectID owns the external network and Octavia's security groups.
	serviceProjectID = "5e71ce00000040008000000000000000"
)

func (c *Cloud) seed() {
	// What is seeded is old enough to be in the stalest list.
	now := c.now
	c.now = now.Add(-24 * time.Hour)
	defer func() { c.now = now }()

	c.accounts = []*account{{
		name: ProjectName, projectID: ProjectID, userID: UserID, password: Password,
		credentials: []applicationCredential{
			{id: ApplicationCredentialID, name: ApplicationCredentialName, secret: ApplicationCredentialSecret},
		},
	}}
	if c.forwarder != nil {
		c.seedNetworks(c.forwarder.privateCIDR(), c.forwarder.publicCIDR())
	} else {
		c.seedNetworks(cmp.Or(c.options.PrivateCIDR, "10.0.0.0/20"), "198.18.0.0/20")
	}
	c.addImage(ImageID, "dummy")
	c.addVolumeType(defaultVolumeType, false)
	c.addVolumeType("fast", false)
	c.addVolumeType("multiattach", true)
	for i, flavor := range []Flavor{
		{Name: "m1.tiny", VCPUs: 1, RAM: 512, Disk: 1},
		{Name: "m1.small", VCPUs: 1, RAM: 2048, Disk: 20},
		{Name: "m1.medium", VCPUs: 2, RAM: 4096, Disk: 40},
		{Name: "m1.large", VCPUs: 4, RAM: 8192, Disk: 80},
		{Name: "unschedulable", VCPUs: 100000, RAM: 512, Disk: 1},
	} {
		flavor.ID = strconv.Itoa(i + 1)
		c.state.Flavors.add(c.now, flavor.ID, everyone, &flavor)
	}
}

func (c *Cloud) seedNetworks(privateCIDR, publicCIDR string) {
	c.addDefaultGroup(DefaultGroupID, ProjectID)
	public := c.addNetwork(PublicNetworkID, ProjectID, "public", true)
	c.addSubnet(public, PublicSubnetID, "public-v4", netip.MustParsePrefix(publicCIDR))
	c.addSubnet(public, PublicSubnetV6ID, "public-v6", netip.MustParsePrefix("2001:db8:ffff::/64"))
	if !c.options.SharePublicSubnets {
		for _, id := range public.Subnets {
			c.state.Subnets.byID[id].project = serviceProjectID
		}
	}
	router := c.state.Routers.add(c.now, RouterID, ProjectID, &Router{
		Meta: c.newMeta(RouterID, ProjectID), Name: "router", Status: statusActive, Gateway: &Gateway{PublicNetworkID},
		Routes: []Route{},
	})
	private := c.addNetwork(PrivateNetworkID, ProjectID, "private", false)
	c.joinRouter(router, c.addSubnet(private, PrivateSubnetID, "private-v4", netip.MustParsePrefix(privateCIDR)))
	c.joinRouter(router,
		c.addSubnet(private, PrivateSubnetV6ID, "private-v6", netip.MustParsePrefix("2001:db8:1::/64")))
}
