package fakecloud

// Release is a release of OpenStack that the lab runs, and that tests/contract holds the fake to.
type Release string

// The releases, named as LAB_RELEASE names them.
const (
	Zed   Release = "zed"
	Epoxy Release = "epoxy"
)

// Options make a cloud behave as the release does. The zero Options are Zed's.
func (r Release) Options() Options {
	if r == Zed {
		return Options{}
	}
	return Options{
		MaxVersions:    map[Service]string{Compute: "2.100", LoadBalancing: "2.30", BlockStorage: "3.71"},
		CompleteGraphs: true, SharePublicSubnets: true,
		Octavia: OctaviaOptions{TwinPortSpoilsCreate: true, OVNReportsEarly: true},
	}
}
