package openstack

// Service is an OpenStack API, by the name that people know it by.
type Service string

// The services that Moorline uses.
const (
	Compute      Service = "Nova"
	Network      Service = "Neutron"
	LoadBalancer Service = "Octavia"
	Volume       Service = "Cinder"
	KeyManager   Service = "Barbican"
	Image        Service = "Glance"

	keystone Service = "Keystone"
)

func services() []Service {
	return []Service{Compute, Network, LoadBalancer, Volume, KeyManager, Image}
}

// checkAddress names the setting that decides where the service is looked for.
func (s Service) checkAddress() string {
	if s == keystone {
		return "check [Global] auth-url"
	}
	return "check the catalog's endpoint, which [Global] os-endpoint-type chooses"
}

// serviceFacts says how to find a service and its versions.
type serviceFacts struct {
	// types are the service's names in the catalog, in order of preference.
	types []string
	// version is the URL segment of the API that we speak.
	version string
	// microversionName starts the microversion header. It is empty for a service that has none.
	microversionName string
	// probe is the path of a small read that any project may make.
	probe string
	// assumed is the version to go by where the service's own cannot be learned.
	assumed Version
}

func (s Service) facts() serviceFacts {
	switch s {
	case Compute:
		return serviceFacts{
			types: []string{"compute"}, version: "v2.1",
			microversionName: "compute", probe: "limits", assumed: Version{2, 1},
		}
	case Network:
		return serviceFacts{types: []string{"network"}, version: "v2.0"}
	case LoadBalancer:
		// 2.14 (Ussuri) has tags and source ranges. Assuming less would leave them out, whereas an
		// older Octavia refuses a request that has them.
		return serviceFacts{
			types: []string{"load-balancer"}, version: "v2", probe: "lbaas/providers", assumed: Version{2, 14},
		}
	case Volume:
		return serviceFacts{
			types: []string{"volumev3", "block-storage", "block-store", "volume"}, version: "v3",
			microversionName: "volume", probe: "limits", assumed: Version{3, 0},
		}
	case KeyManager:
		return serviceFacts{types: []string{"key-manager"}, version: "v1"}
	case Image:
		return serviceFacts{types: []string{"image"}, version: "v2"}
	default:
		return serviceFacts{}
	}
}
