package loadbalancer

import (
	"context"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// unrecordedUse is what a plan is about to use that the Service's state annotation does not name.
type unrecordedUse struct {
	nodeGroup              string
	ownGroup, certificates bool
}

// unrecorded is zero before format 2, where groups, rules and uploads are searched for.
func (s stages) unrecorded(want *model.Desired) (use unrecordedUse) {
	if want.Record.Format < model.Format {
		return use
	}
	for _, step := range s.stepsOf(want) {
		switch action := step.Action.(type) {
		case model.CreateGroupAction:
			use.ownGroup = !want.Record.SecurityGroup
		case model.CreateSecretAction:
			use.certificates = !want.Record.Certificates
		case model.CreateRulesAction:
			if id := s.request.Config.LoadBalancer.NodeSecurityGroup; action.GroupID == id &&
				!slices.Contains(want.Record.NodeGroups, id) {
				use.nodeGroup = id
			}
		}
	}
	return use
}

// recordFirst has the state annotation name a security group, or Barbican, before the first write to it.
// Once the settings have moved on, nothing else leads there. It reports whether the plan must wait for
// that, which it does only once: a Service that refuses the annotation must still get its restrictions.
func (e *Engine) recordFirst(s stages, result *Result) (waits bool) {
	for i, want := range s.desired {
		use, asked := s.unrecorded(want), unrecordedUse{}
		e.states.with(want.Owner.UID, func(st *state) { asked, st.recording = st.recording, use })
		if use == (unrecordedUse{}) || use == asked {
			continue
		}
		record := want.Record
		record.SecurityGroup, record.Applied.Settings = record.SecurityGroup || use.ownGroup, ""
		if record.Certificates = record.Certificates || use.certificates; use.nodeGroup != "" {
			record.NodeGroups = append([]string{use.nodeGroup}, record.NodeGroups...)
		}
		result.Services[i].Annotations, waits = map[string]string{annotation.State: record.Encode()}, true
	}
	if waits {
		for i := range result.Services {
			result.Services[i].Waiting = "the annotation " + annotation.State + " to be written"
		}
		result.Wait = func(context.Context) {}
	}
	return waits
}
