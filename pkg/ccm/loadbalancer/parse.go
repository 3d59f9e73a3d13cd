package loadbalancer

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/ownership"
)

// parse is the first stage. It does no I/O.
func (s *settings) parse(in Input) model.Request {
	request := model.Request{
		Nodes: in.Nodes, Trigger: in.Trigger, Config: s.Config, Cluster: s.Cluster, PodRanges: s.PodRanges,
		IsLive: s.ServiceIsLive, NeedsPodRule: s.needsPodRule, Narrower: s.narrower, TLSSecrets: s.TLSSecrets,
	}
	for _, service := range in.Services {
		object := service.Object
		parsed := &model.Service{
			Identity: model.Identify(object, s.Cluster), Object: object, Record: model.RecordOf(object),
			Hash: hashOf(object), ReadyNodes: service.ReadyNodes,
			Deleting: service.Deleting, Paused: annotation.Paused(object),
		}
		parsed.Settings, parsed.Unknown, parsed.Invalid = annotation.Parse(object, s.Config)
		parsed.Adopt, parsed.AdoptedByOperator = s.AdoptRestored || parsed.Settings.Adopt, s.AdoptRestored
		// A typo must not take the Service out of its group.
		if parsed.Settings.Failed(annotation.Group) {
			parsed.Settings.Group, _ = annotation.ParseGroup(parsed.Record.Group, "")
		}
		addObjects(parsed, service)
		request.Services = append(request.Services, parsed)
	}
	return request
}

func (s *settings) needsPodRule(hash, exceptUID string) bool {
	return slices.ContainsFunc(s.Recording(hash), func(other *v1.Service) bool {
		return string(other.UID) != exceptUID
	})
}

func (s *settings) narrower(port string, from netip.Prefix, exceptUID string) string {
	for _, other := range s.Recording(port) {
		parsed, _, _ := annotation.Parse(other, s.Config)
		if ranges := parsed.SourceRanges; string(other.UID) != exceptUID && len(ranges) > 0 &&
			!model.Covers(ranges, from) {
			return other.Namespace + "/" + other.Name
		}
	}
	return ""
}

var errNotRead = errors.New("not read")

// addObjects takes over the pods and Secrets that the settings name. A change of a Secret counts as an edit.
func addObjects(parsed *model.Service, service Service) {
	if parsed.Settings.Members == annotation.Pods {
		parsed.Pods = cmp.Or(service.Pods, &model.Pods{Err: errNotRead})
	}
	for _, name := range parsed.Settings.Secrets() {
		secret, read := service.Secrets[name]
		if !read {
			secret.Err = errNotRead
		}
		if parsed.Secrets == nil {
			parsed.Secrets = map[string]model.Secret{}
		}
		if parsed.Secrets[name] = secret; secret.Err != nil {
			parsed.Hash = ownership.Hash(parsed.Hash, name)
		} else {
			parsed.Hash = ownership.Hash(parsed.Hash, secret.Certificate.Fingerprint)
		}
	}
}

// Needs are the other objects of its namespace that a Service's load balancer depends on.
type Needs struct {
	Pods    bool
	Secrets []string
}

// NeedsOf says what to put in Service.Pods and Service.Secrets.
func NeedsOf(service *v1.Service, cfg *config.Config) Needs {
	if !annotation.UsesOtherObjects(service) {
		return Needs{}
	}
	settings, _, _ := annotation.Parse(service, cfg)
	return Needs{Pods: settings.Members == annotation.Pods, Secrets: settings.Secrets()}
}

// hashOf stands for the user's inputs, without what the controller itself writes back.
func hashOf(service *v1.Service) string {
	annotations := map[string]string{}
	maps.Copy(annotations, service.Annotations)
	maps.Copy(annotations, annotation.RollbackSpellings(service))
	for _, key := range []string{annotation.LoadBalancerID, annotation.Address, annotation.State} {
		delete(annotations, key)
	}
	return ownership.Hash(string(service.UID), encode(service.Spec), encode(annotations))
}

// encode is for plain data, which always has a JSON form.
func encode[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// Links are the IDs and groups by which a Service points at a load balancer. Services that have one in common
// must be reconciled together. The floating IP leads a guest to its owner after a rebuild.
func Links(service *v1.Service) []string {
	record := model.RecordOf(service)
	named := strings.ToLower(strings.TrimSpace(service.Annotations[annotation.LoadBalancerID]))
	group, _ := annotation.ParseGroup(service.Annotations[annotation.Group], service.Namespace)
	links := []string{named, strings.ToLower(record.LoadBalancerID), record.FloatingIPID, group.String(), record.Group}
	slices.Sort(links)
	return slices.DeleteFunc(slices.Compact(links), func(link string) bool { return link == "" })
}

// Groups divides Services into units of work, keeping their order within each.
func Groups(services []Service) [][]Service {
	leader, first := make([]int, len(services)), map[string]int{}
	root := func(i int) int {
		for leader[i] != i {
			i = leader[i]
		}
		return i
	}
	for i, service := range services {
		leader[i] = i
		for _, link := range Links(service.Object) {
			if other, linked := first[link]; linked {
				a, b := root(i), root(other)
				leader[max(a, b)] = min(a, b)
			} else {
				first[link] = i
			}
		}
	}
	groups := make([][]Service, len(services))
	for i, service := range services {
		groups[root(i)] = append(groups[root(i)], service)
	}
	return slices.DeleteFunc(groups, func(group []Service) bool { return group == nil })
}
