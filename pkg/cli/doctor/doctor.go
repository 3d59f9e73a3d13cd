// Package doctor checks an installation against its cloud, and writes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
)

// Level says how much a finding matters.
type Level string

// The levels. An Error is something that does not work now. Skipped is a check that could not be made.
const (
	OK      Level = "ok"
	Skipped Level = "skipped"
	Warning Level = "warning"
	Error   Level = "error"
)

// Finding is the outcome of one check. Every Warning and Error has a Fix.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Report is all findings, in the order of the checks.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Failed reports whether any finding is an Error.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Level == Error })
}

// check files findings under one name.
type check struct {
	name   string
	report *Report
}

func (c check) add(level Level, fix, format string, args ...any) {
	finding := Finding{c.name, level, fmt.Sprintf(format, args...), fix}
	// The controller manager and the CSI driver often share a cloud, and its faults.
	if !slices.Contains(c.report.Findings, finding) {
		c.report.Findings = append(c.report.Findings, finding)
	}
}

func (c check) ok(format string, args ...any) { c.add(OK, "", format, args...) }

func (c check) skip(what, why string) { c.add(Skipped, "", "%s: %s", what, why) }

// failed files a request that failed, and reports whether it did.
func (c check) failed(what string, err error) bool {
	switch kind := openstack.KindOf(err); {
	case err == nil:
		return false
	case kind == openstack.Forbidden || kind == openstack.NotFound:
		c.add(Warning, "Check it by hand, or ask the cloud's operator to allow the request.",
			"cannot check %s: %v", what, err)
	default:
		c.add(Error, "Run doctor again. If it stays, give this message to the operator of the service.",
			"cannot check %s: %v", what, err)
	}
	return true
}

// Run goes on past a failure wherever later checks can still mean something.
func Run(ctx context.Context, s *installation.Installation) Report {
	var report Report
	named := func(name string) check {
		s.Progress(name)
		return check{name, &report}
	}
	checkConfiguration(named("configuration"), s.Manager)
	checkConfiguration(named("configuration"), s.Driver)
	var ahead demand
	if s.Kube == nil {
		named("cluster").skip("workloads, leases, Nodes and StorageClasses", "no cluster is configured")
	} else {
		checkWorkloads(named("workloads"), s)
		checkController(ctx, named("controller"), s)
		if s.Runs(installation.CSIController) {
			checkSidecars(ctx, named("controller"), s)
		}
		var err error
		ahead, err = readDemand(ctx, s)
		named("quota").failed("what pending Services and claims need", err)
	}
	if s.Manager.Err == nil && checkLogin(ctx, named("login"), s.Cloud()) {
		checkManagerCloud(ctx, named, s, ahead)
	} else {
		named("cloud").skip("the catalog, networks, quotas and Nodes", "the plugin cannot log in")
	}
	checkDriverClouds(ctx, named, s, ahead)
	return report
}

func checkManagerCloud(ctx context.Context, named func(string) check, s *installation.Installation, ahead demand) {
	cloud, cfg := s.Cloud(), s.Manager.Config
	has := checkCatalog(ctx, named("catalog"), cloud, managerNeeds(cfg, s.Policy.TLSSecrets))
	if has[openstack.Network] {
		checkNetworks(ctx, named, s, has[openstack.LoadBalancer])
	}
	if has[openstack.LoadBalancer] {
		checkProvider(ctx, named("provider"), cloud, cfg.LoadBalancer.Provider)
	}
	checkQuotas(ctx, named("quota"), cloud, has, ahead)
	if s.Kube != nil && has[openstack.Compute] {
		checkNodes(ctx, named("nodes"), s)
	}
}

func checkDriverClouds(ctx context.Context, named func(string) check, s *installation.Installation, ahead demand) {
	if len(s.Driver.Clouds) > 1 {
		// Which cloud a claim will use is not known here.
		ahead = nil
	}
	usable := len(s.Driver.Clouds) > 0
	for _, cloud := range s.Driver.Clouds {
		var has map[openstack.Service]bool
		if checkLogin(ctx, named("login"), cloud) {
			has = checkCatalog(ctx, named("catalog"), cloud, driverNeeds())
		}
		if !has[openstack.Volume] || !has[openstack.Compute] {
			usable = false
			continue
		}
		checkQuotas(ctx, named("quota"), cloud, map[openstack.Service]bool{openstack.Volume: true}, ahead)
		checkZones(ctx, named("zones"), s, cloud)
	}
	if !usable {
		named("volumes").skip("Cinder's quotas, zones and the StorageClasses", "Cinder or Nova cannot be asked")
	} else if s.Kube != nil {
		checkClasses(ctx, named("classes"), s)
	}
}

func checkConfiguration(c check, settings *installation.Settings) {
	fix := "Do as the message says; the settings are in " + settings.Origin + "."
	if invalid, ok := errors.AsType[*config.InvalidError](settings.Err); ok {
		for _, problem := range invalid.Problems {
			c.add(Error, fix, "%s", problem)
		}
	} else if settings.Err != nil {
		c.add(Error, fix, "%v", settings.Err)
	} else {
		c.ok("read from %s", settings.Origin)
	}
	for _, problem := range settings.Warnings {
		c.add(Warning, fix, "%s", problem)
	}
}
